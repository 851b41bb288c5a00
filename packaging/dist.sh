#!/bin/sh
# Usage: dist.sh VERSION FOLDER OS/ARCH...
# Builds a tarball for each platform, a .deb for each Linux one, and their checksums.
set -eu
umask 022
version=$1
mkdir -p "$2"
out=$(cd "$2" && pwd)
shift 2
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

build() { # OS ARCH FOLDER
	CGO_ENABLED=0 GOOS=$1 GOARCH=$2 "${GO:-go}" build -trimpath \
		-ldflags "-s -w -X pgmm/internal/version.release=$version" -o "$3/" ./cmd/mmnode ./cmd/mmctl
}

# What is the same on every platform, laid out as under /usr/share.
share=$work/share
build "" "" "$work/host"
mkdir -p "$share/bash-completion/completions" "$share/zsh/vendor-completions" "$share/fish/vendor_completions.d" "$share/doc/pgmm"
for program in mmnode mmctl; do
	"$work/host/$program" completion bash >"$share/bash-completion/completions/$program"
	"$work/host/$program" completion zsh >"$share/zsh/vendor-completions/_$program"
	"$work/host/$program" completion fish >"$share/fish/vendor_completions.d/$program.fish"
done
cp -R README.md docs packaging/examples "$share/doc/pgmm"

deb() { # ARCH PROGRAMS
	root=$work/deb-$1
	mkdir -p "$root/DEBIAN" "$root/usr" "$root/etc/pgmm" "$root/lib/systemd/system"
	cp -R "$2" "$share" "$root/usr"
	install -m 0640 packaging/examples/mmnode.toml "$root/etc/pgmm"
	install -m 0644 packaging/examples/mmnode.service "$root/lib/systemd/system"
	install -m 0755 packaging/debian/postinst packaging/debian/prerm packaging/debian/postrm "$root/DEBIAN"
	echo /etc/pgmm/mmnode.toml >"$root/DEBIAN/conffiles"
	sed -e "s/@VERSION@/$version/" -e "s/@ARCH@/$1/" -e "s/@SIZE@/$(du -sk "$root" | cut -f1)/" packaging/debian/control >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$work/made/pgmm_${version}_$1.deb" >/dev/null
}

mkdir "$work/made"
for platform; do
	os=${platform%/*} arch=${platform#*/}
	name=pgmm-$version-$os-$arch
	build "$os" "$arch" "$work/$name/bin"
	cp -R "$share" "$work/$name"
	tar -C "$work" -czf "$work/made/$name.tar.gz" "$name"
	if [ "$os" != linux ]; then
		continue
	elif command -v dpkg-deb >/dev/null; then
		deb "$arch" "$work/$name/bin"
	else
		echo "warning: no .deb for $arch, since dpkg-deb is not installed" >&2
	fi
done

cd "$work/made"
if command -v sha256sum >/dev/null; then sha256sum pgmm*; else shasum -a 256 pgmm*; fi >SHA256SUMS
for file in *; do
	mv "$file" "$out"
	echo "$out/$file"
done
