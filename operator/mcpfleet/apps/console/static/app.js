// The frame around every page.

import { locked, useLoad } from "./lib/api.js";
import { connect, fleet } from "./lib/feed.js";
import { place } from "./lib/router.js";
import { html, render, useLayoutEffect, useRef } from "./lib/view.js";
import { Button, Code, Contained, Empty, Icon, LinkButton, Missing, Notice, Tag, Toasts } from "./lib/widgets.js";
import { ConnectPage } from "./pages/connect.js";
import { EditPage, NewPage } from "./pages/edit.js";
import { FleetPage } from "./pages/fleet.js";
import { ServicePage } from "./pages/service.js";

const root = document.documentElement;

function toggleTheme() {
  const theme = getComputedStyle(root).colorScheme === "dark" ? "light" : "dark";
  root.dataset.theme = theme;
  localStorage.setItem("theme", theme);
}

function Page({ path, session }) {
  if (path === "/") return html`<${FleetPage} />`;
  if (path === "/new") return html`<${NewPage} session=${session} />`;
  if (path === "/connect") return html`<${ConnectPage} session=${session} />`;
  const [, service, editing] = path.match(/^(\/agents\/[a-z0-9-]+\/services\/[a-z0-9-]+)(\/edit)?$/) ?? [];
  if (service) return html`<${editing ? EditPage : ServicePage} path=${service} />`;
  return html`<${Empty} icon="search" title="There is no such page"><${LinkButton} href="/">Go to the fleet<//><//>`;
}

const Brand = () => html`<a class="brand" href="/"><img src="/static/icon.svg" alt="" />mcpfleet</a>`;

function Connection() {
  const { lost, stale, loading } = fleet.use();
  if (lost) return html`<${Tag} icon="wifi-off" tone="bad">Offline<//>`;
  if (stale) return html`<${Tag} icon="triangle-exclamation-point" tone="warn">No operator<//>`;
  return !loading && html`<span class="live">Live</span>`;
}

function LostConnection() {
  const { lost, loading } = fleet.use();
  const title = loading ? "No connection. Retrying…" : "Connection lost: what you see may be out of date. Retrying…";
  return lost && html`<${Notice} tone="bad" icon="wifi-off" title=${title}>${lost}<//>`;
}

function Console() {
  const { pathname } = place.use();
  const { data: session, error } = useLoad("/session");
  const main = useRef(null);
  const shown = useRef(pathname);
  useLayoutEffect(() => {
    if (shown.current === pathname) return;
    shown.current = pathname;
    main.current.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [pathname]);
  return html`
    <a class="skip" href="#main">Skip to the content</a>
    <header class="bar">
      <${Brand} />
      <nav aria-label="Main">
        <a href="/" aria-current=${pathname === "/connect" ? null : "page"}>Fleet</a>
        <a href="/connect" aria-current=${pathname === "/connect" ? "page" : null}>Connect an agent</a>
      </nav>
      <span class="cluster" title="The kubeconfig context"><${Icon} name="boxes" /><span>${session?.cluster}</span></span>
      <${Connection} />
      <${Button} icon="sun-moon" kind="bare" aria-label="Switch between light and dark" onClick=${toggleTheme} />
    </header>
    <main id="main" tabindex="-1" ref=${main}>
      <${LostConnection} />
      <${Contained} key=${pathname}>
        ${session
          ? html`<${Page} path=${pathname} session=${session} />`
          : html`<${Missing} error=${error} what="the console" />`}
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
      <${Code} label="the command">mcpfleet ui<//>
    <//>
  </main>
  <${Toasts} />
`;

const App = () => html`<${locked.use() ? Locked : Console} />`;

if (localStorage.getItem("theme")) root.dataset.theme = localStorage.getItem("theme");
if (!locked.get()) connect();
render(html`<${App} />`, document.body.appendChild(document.createElement("div")));
