# The console's libraries are committed, so that installing needs no Node. This refreshes them.
CONSOLE_VENDOR := $(CURDIR)/operator/mcpfleet/apps/console/static/vendor
CONSOLE_PACKAGES := preact@11.3.0 htm@3.1.1 uplot@1.6.32 @picocss/pico@2.1.1 lucide-static@1.94.0 \
	@fontsource-variable/inter@6.0.3 @fontsource-variable/jetbrains-mono@5.3.1
CONSOLE_ICONS := boxes check circle-check circle-dashed circle-minus circle-pause circle-x copy git-branch info \
	key-round list-plus lock pause pencil pin play plug plus refresh-cw rotate-cw search share-2 \
	shield-exclamation-point stethoscope sun-moon trash triangle-exclamation-point users wifi-off x
CONSOLE_PICK_ICONS := const all = require("./lucide-static/icon-nodes.json"); "export default " + \
	JSON.stringify(Object.fromEntries(process.argv.slice(1).map((name) => [name, [...all[name]]])))

.PHONY: console-vendor
console-vendor: ## Fetch the console's libraries again (needs npm)
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; out="$(CONSOLE_VENDOR)"; \
	npm install --prefix "$$work" --silent --ignore-scripts --no-package-lock $(CONSOLE_PACKAGES); \
	cd "$$work/node_modules"; rm -rf "$$out"; mkdir -p "$$out"; \
	sed '/sourceMappingURL/d' preact/dist/preact.mjs > "$$out/preact.js"; \
	sed '/sourceMappingURL/d; s|from"preact"|from"./preact.js"|' preact/hooks/dist/hooks.mjs > "$$out/hooks.js"; \
	cp htm/dist/htm.mjs "$$out/htm.js"; \
	{ cat uplot/dist/uPlot.iife.min.js; echo 'export default uPlot;'; } > "$$out/uplot.js"; \
	cp uplot/dist/uPlot.min.css "$$out/uplot.css"; \
	cp @picocss/pico/css/pico.min.css "$$out/pico.css"; \
	cp @fontsource-variable/inter/files/inter-latin-wght-normal.woff2 "$$out/inter.woff2"; \
	cp @fontsource-variable/jetbrains-mono/files/jetbrains-mono-latin-wght-normal.woff2 "$$out/mono.woff2"; \
	node -p '$(CONSOLE_PICK_ICONS)' $(CONSOLE_ICONS) > "$$out/icons.js"; \
	for package in $(CONSOLE_PACKAGES); do \
		printf '==== %s ====\n\n' "$$package"; cat "$${package%@*}"/LICENSE*; echo; \
	done > "$$out/LICENSES.txt"
