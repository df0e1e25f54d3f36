.PHONY: image chart e2e

IMAGE ?= localhost/mcpfleet:$(VERSION)
IMAGE_REPOSITORY ?= localhost/mcpfleet

image: ## Build the container image: IMAGE=name:tag, BASE=image or debian, BUILDER=docker, ARCHIVE=file.tar
	BASE="$(BASE)" BUILDER="$(BUILDER)" make/image.sh $(IMAGE) $(ARCHIVE)

chart: ## Package the chart into dist/, with IMAGE_REPOSITORY as its default image
	set -e; copy=$$(mktemp -d); trap 'rm -rf "$$copy"' EXIT; cp -R charts/mcpfleet "$$copy"; \
	perl -pi -e 's|repository: localhost/mcpfleet|repository: $(IMAGE_REPOSITORY)|' "$$copy/mcpfleet/values.yaml"; \
	helm package "$$copy/mcpfleet" --version $(VERSION) --app-version $(VERSION) --destination $(or $(DIST),dist)

e2e: ## Build the image and test the chart on a one-node cluster (Linux, root); ARGS go to pytest
	bash .ci/e2e --required $(ARGS)
