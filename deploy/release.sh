#!/usr/bin/env bash
# Builds an archive for each platform, and their checksums, in dist: deploy/release.sh [OS/ARCH...]
# The version is what Go derives from the checkout: its tag, or else its commit.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
(($#)) || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

GOOS='' GOARCH='' deploy/build.sh "$work/native"
read -r _ version _ < <("$work/native" version)
version=${version//[()]/}

mkdir -p dist
archives=()
for platform; do
  name=varve-$version-${platform/\//-}
  folder=$work/$name
  mkdir -p "$folder/completion" "$folder/deploy" "$folder/proto/varve/v1"
  GOOS=${platform%/*} GOARCH=${platform#*/} deploy/build.sh "$folder/varve"
  for shell in bash zsh fish; do "$work/native" completion $shell >"$folder/completion/varve.$shell"; done
  cp -R README.md docs examples "$folder"
  cp proto/varve/v1/*.proto "$folder/proto/varve/v1"
  cp -R deploy/kubernetes deploy/monitoring deploy/systemd "$folder/deploy"
  tar -czf "dist/$name.tar.gz" -C "$work" "$name"
  archives+=("$name.tar.gz")
done

cd dist
if command -v sha256sum >/dev/null; then sha256sum "${archives[@]}"; else shasum -a 256 "${archives[@]}"; fi | tee "varve-$version.sha256"
