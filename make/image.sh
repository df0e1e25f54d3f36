#!/usr/bin/env bash
# Builds the image: [BUILDER=docker|podman|buildah] [BASE=image|debian] make/image.sh NAME [ARCHIVE]
# BASE=debian pulls no image: buildah makes the base from Debian's packages.
# ARCHIVE is a tar file to save the image in as well.
set -euo pipefail
cd "$(dirname "$0")/.."
image=$1 archive=${2:-} base=${BASE:-} builder=${BUILDER:-}

make_debian_base() {
  buildah inspect --type image "$base" >/dev/null 2>&1 && return
  local container
  mkdir -p build
  mmdebstrap --quiet --variant=apt --include=python3,python3-venv,ca-certificates bookworm build/base.tar
  container=$(buildah from scratch)
  buildah add --quiet "$container" build/base.tar /
  buildah commit --quiet --rm "$container" "$base"
  rm build/base.tar
}

if [[ $base == debian ]]; then
  builder=buildah base=localhost/mcpfleet-base:bookworm-apt
  make_debian_base
fi
for candidate in docker podman buildah; do
  if [[ -z $builder ]] && $candidate info >/dev/null 2>&1; then builder=$candidate; fi
done

case $builder in
  docker | podman)
    build=("$builder" build) save=("$builder" save --output "$archive" "$image")
    ;;
  buildah)
    # This machine's certificates, for a package mirror or proxy that has its own.
    build=(buildah bud --layers --isolation chroot --volume /etc/ssl/certs:/etc/ssl/certs:ro)
    save=(buildah push --quiet "$image" "docker-archive:$archive:$image")
    ;;
  *)
    echo "Building the image needs a running docker, or podman, or buildah." >&2
    exit 1
    ;;
esac

"${build[@]}" ${base:+--build-arg "BASE=$base"} --tag "$image" .
if [[ -n $archive ]]; then
  rm -f "$archive"
  "${save[@]}"
fi
