// The lines of a diff, each of which starts with "+", "-" or a space.

import { revealed } from "./format.js";
import { html } from "./view.js";

const TAGS = { "+": "ins", "-": "del" };

/** `line` in three parts, of which the middle one is what `other` does not share. */
function split(line, other) {
  const [own, others] = [line, other].map((text) => text.split(/(?<=\s)/));
  const most = Math.min(own.length, others.length);
  let [start, end] = [0, 0];
  while (start < most && own[start] === others[start]) start++;
  while (end < most - start && own.at(-1 - end) === others.at(-1 - end)) end++;
  return [own.slice(0, start), own.slice(start, own.length - end), own.slice(own.length - end)].map((part) =>
    part.join(""),
  );
}

export function Diff({ label, lines }) {
  const draw = (line, index) => {
    const [sign, text] = [line[0], revealed(line.slice(1))];
    const partner = lines[sign === "-" ? index + 1 : index - 1];
    const isPaired = ["+-", "-+"].includes(sign + partner?.[0]);
    const [before, changed, after] = isPaired ? split(text, revealed(partner.slice(1))) : [text];
    return html`<${TAGS[sign] ?? "span"}>${sign} ${before}${changed && html`<mark>${changed}</mark>`}${after}${"\n"}<//>`;
  };
  return html`<div class="code diff"><pre tabindex="0" role="group" aria-label=${label}>${lines.map(draw)}</pre></div>`;
}
