// What the console's process says of itself: its cluster, its default agent, and whether it has a kubeconfig.

import { createContext, html, useContext } from "./view.js";
import { Empty, LinkButton, useTitle } from "./widgets.js";

export const Session = createContext();

export const useSession = () => useContext(Session);

/** Shows its children only with a kubeconfig, which every change to a service takes. */
export const IfKubeconfig = ({ children }) => useSession().kubeconfig && children;

export function NeedsKubeconfig() {
  useTitle("No kubeconfig");
  return html`<${Empty} icon="lock" title="Changing a service takes a kubeconfig">
    <p>This console has only the gateway's URL. It can list, test and call services, and decide approvals.</p>
    <${LinkButton} href="/">Go to the fleet<//>
  <//>`;
}
