# One image is the operator, the bridge beside each stdio server, and the default runner of commands.
# BASE is a Debian or Ubuntu image with Python 3.11 or later and its venv module.
ARG BASE=docker.io/library/python:3.13-slim-trixie

FROM ${BASE} AS build
ENV PATH=/opt/mcpfleet/venv/bin:$PATH VIRTUAL_ENV=/opt/mcpfleet/venv UV_NO_CACHE=1 UV_SYSTEM_CERTS=1
WORKDIR /src
COPY pyproject.toml constraints.txt make/assemble_image.py ./
RUN python3 -m venv /opt/mcpfleet/venv && pip install --no-cache-dir --constraint constraints.txt uv \
 && uv pip install --quiet --compile-bytecode --constraint constraints.txt -r pyproject.toml --extra search \
 && python assemble_image.py /opt/mcpfleet
# The model for tool search, so that a cluster downloads nothing. HF_ENDPOINT names a mirror of the hub.
ARG HF_ENDPOINT=https://huggingface.co
RUN HF_HUB_DISABLE_XET=1 HF_HUB_ETAG_TIMEOUT=300 HF_HUB_DOWNLOAD_TIMEOUT=300 SSL_CERT_DIR=/etc/ssl/certs \
    hf download Xenova/all-MiniLM-L6-v2 tokenizer.json onnx/model_quantized.onnx --local-dir /opt/mcpfleet/search-model \
 && chmod -R a+rX /opt/mcpfleet/search-model
COPY README.md ./
COPY operator operator
RUN uv pip install --quiet --compile-bytecode --no-deps . && cp operator/mcpfleet/apps/bridge/shim.sh /opt/mcpfleet/shim/

FROM ${BASE}
# npx and uvx need git for packages in repositories, and so does mcp-server-git.
# Only files are deleted, since a rootless containerd cannot unpack a layer that deletes a folder.
RUN apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends git ca-certificates \
 && find /var/lib/apt/lists /var/cache/apt -type f -size +0 -delete
# The root filesystem is read-only, so whatever is not compiled now is compiled at every start.
RUN python3 -m compileall -q -x '/(test|tests|site-packages)/' "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && echo 'mcp:x:65532:65532::/home/mcp:/usr/sbin/nologin' >>/etc/passwd && echo 'mcp:x:65532:' >>/etc/group
COPY --from=build /opt/mcpfleet /opt/mcpfleet
# Under a user id that /etc/passwd lacks, Python's getpass needs USER. kopf calls it, as do many servers.
ENV PATH=/opt/mcpfleet/venv/bin:/opt/mcpfleet/bin:/usr/local/bin:/usr/bin:/bin USER=mcp \
    MCPFLEET_SEARCH_MODEL=/opt/mcpfleet/search-model \
    PYTHONUNBUFFERED=1 FASTMCP_CHECK_FOR_UPDATES=off NPM_CONFIG_UPDATE_NOTIFIER=false
USER 65532:65532
ENTRYPOINT ["mcpfleet"]
CMD ["--help"]
