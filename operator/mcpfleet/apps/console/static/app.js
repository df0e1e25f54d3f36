// The frame around every page.

import { useLoad } from "./lib/api.js";
import { connect, fleet } from "./lib/feed.js";
import { place } from "./lib/router.js";
import { NeedsKubeconfig, Session } from "./lib/session.js";
import { ConnectionTag, LostConnection } from "./lib/status.js";
import { readLink, token } from "./lib/token.js";
import { html, render, useLayoutEffect, useRef } from "./lib/view.js";
import { Button, Code, Contained, Empty, Icon, LinkButton, Missing, Toasts, useTitle } from "./lib/widgets.js";
import { AccountPage } from "./pages/account.js";
import { ApprovalsPage, ApprovalsTitle } from "./pages/approvals.js";
import { ConnectPage } from "./pages/connect.js";
import { EditPage, NewPage } from "./pages/edit.js";
import { FleetPage } from "./pages/fleet.js";
import { SearchPage } from "./pages/search.js";
import { ServicePage } from "./pages/service.js";
import { CallbackPage } from "./service/login.js";

const SERVICE = "(/agents/[a-z0-9-]+/services/[a-z0-9-]+)";
// A page gets as `path` the group of its pattern.
const PAGES = [
  ["/", FleetPage],
  ["/new", NewPage, { needsKubeconfig: true }],
  ["/search", SearchPage],
  ["/approvals", ApprovalsPage],
  ["/account", AccountPage],
  ["/callback", CallbackPage],
  ["/connect", ConnectPage],
  [SERVICE, ServicePage],
  [`${SERVICE}/edit`, EditPage, { needsKubeconfig: true }],
];
// The bar's links. A title may be a template, such as one with a count. The first link covers all other pages.
const SECTIONS = [
  { href: "/", title: "Fleet" },
  { href: "/search", title: "Find a tool" },
  { href: "/approvals", title: html`<${ApprovalsTitle} />` },
  { href: "/connect", title: html`Connect<span class="not-on-phones"> an agent</span>` },
  { href: "/account", title: "You" },
];

const root = document.documentElement;

function toggleTheme() {
  const theme = getComputedStyle(root).colorScheme === "dark" ? "light" : "dark";
  root.dataset.theme = theme;
  localStorage.setItem("theme", theme);
}

function Page({ pathname, session }) {
  for (const [pattern, Chosen, { needsKubeconfig } = {}] of PAGES) {
    const match = pathname.match(`^${pattern}/?$`);
    if (match) return html`<${needsKubeconfig && !session.kubeconfig ? NeedsKubeconfig : Chosen} path=${match[1]} />`;
  }
  return html`<${NoSuchPage} />`;
}

function NoSuchPage() {
  useTitle("No such page");
  return html`<${Empty} icon="search" title="There is no such page"><${LinkButton} href="/">Go to the fleet<//><//>`;
}

const Brand = () => html`<a class="brand" href="/"><img src="/static/icon.svg" alt="" />mcpfleet</a>`;

function Console() {
  const { pathname } = place.use();
  const { data: session, error } = useLoad("/session", { version: Boolean(fleet.use().lost) });
  const main = useRef(null);
  const shown = useRef(pathname);
  useLayoutEffect(() => {
    if (shown.current === pathname) return;
    shown.current = pathname;
    main.current.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [pathname]);
  const section = SECTIONS.findLast(({ href }) => pathname.startsWith(href));
  return html`
    <a class="skip" href="#main">Skip to the content</a>
    <header class="bar">
      <${Brand} />
      <nav aria-label="Main">
        ${SECTIONS.map((each) => html`<a href=${each.href} aria-current=${each === section ? "page" : null}>${each.title}</a>`)}
      </nav>
      <span class="cluster" title=${session?.kubeconfig ? "The kubeconfig context" : "The gateway"}>
        <${Icon} name="boxes" /><span>${session?.cluster}</span>
      </span>
      <${ConnectionTag} />
      <${Button} icon="sun-moon" kind="bare" aria-label="Switch between light and dark" onClick=${toggleTheme} />
    </header>
    <main id="main" tabindex="-1" ref=${main}>
      <${LostConnection} />
      <${Contained} key=${pathname}>
        ${
          session
            ? html`<${Session.Provider} value=${session}><${Page} pathname=${pathname} session=${session} /><//>`
            : html`<${Missing} error=${error} what="the console" />`
        }
      <//>
    </main>
    <${Toasts} />
  `;
}

const Locked = () => html`
  <header class="bar"><${Brand} /></header>
  <main>
    <${Empty} icon="key-round" title="Open the link from your terminal">
      <p>The console acts as you, so it answers only to the link that it printed. Each run has a new one.</p>
      <p>Open it in any tab, and this tab carries on.</p>
      <${Code} label="the command">mcpfleet ui<//>
    <//>
  </main>
  <${Toasts} />
`;

function App() {
  const current = token.use();
  useLayoutEffect(() => void (current && connect()), [current]);
  return html`<${current ? Console : Locked} />`;
}

if (localStorage.getItem("theme")) root.dataset.theme = localStorage.getItem("theme");
await readLink();
render(html`<${App} />`, document.body.appendChild(document.createElement("div")));
