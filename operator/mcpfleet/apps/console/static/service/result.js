// What came back from a tool, a prompt or a resource.

import { latency, pretty, text } from "../lib/format.js";
import { html } from "../lib/view.js";
import { Code, Tag } from "../lib/widgets.js";

export function Result({ isError, refusal, content, structured, ms }) {
  const retry =
    typeof refusal?.retryAfter === "number" && html`<small>Try again in ${Math.ceil(refusal.retryAfter)} s</small>`;
  return html`<section class="result stack" aria-label="Result">
    <p class="standing" role="status">
      <${Tag} tone=${isError ? "bad" : "good"} icon=${isError ? "circle-x" : "circle-check"}>
        ${isError ? text(refusal?.reason) || "The tool failed" : "Success"}
      <//>
      ${refusal?.mayHaveRun && html`<${Tag} tone="warn" icon="triangle-exclamation-point">The call may have run<//>`}
      <small>${latency(ms)}</small>
      ${retry}
    </p>
    ${content.map((block) => html`<${Block} block=${block} />`)}
    ${structured && html`<div><h3>Structured result</h3><${Code} label="the structured result">${structured}<//></div>`}
    ${!content.length && !structured && html`<p>The result is empty.</p>`}
  </section>`;
}

/** Media come only from the result's own bytes. A link in a result is shown, and never followed. */
function Block({ block }) {
  const { text: words, data, blob = data, mimeType, uri } = block.resource ?? block;
  const [, medium] = text(mimeType).match(/^(image|audio)\/[\w.+-]+$/) ?? [];
  const source = typeof blob === "string" && `data:${mimeType};base64,${blob}`;
  const heading = [block.role, uri].map(text).filter(Boolean).join(" · ");
  return html`<div>
    ${heading && html`<h3>${heading}</h3>`}
    ${
      source && medium === "image"
        ? html`<img src=${source} alt="An image from the server" />`
        : source && medium
          ? html`<audio src=${source} controls />`
          : html`<${Code} label="the result">${typeof words === "string" ? words : pretty(block)}<//>`
    }
  </div>`;
}
