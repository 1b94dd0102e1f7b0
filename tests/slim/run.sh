#!/usr/bin/env bash
# Compiles and runs a model with a wheel, in a Debian root that has only Python and NumPy.
# It needs root, and takes packages from the mirror that apt uses here.
set -euo pipefail
here=$(dirname "$0")
wheel=$1

# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
root=$(mktemp --directory)
trap 'rm -rf --one-file-system "$root"' EXIT
suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
debootstrap --variant=minbase --include=python3,python3-numpy "$suite" "$root" "$mirror" >/dev/null

python3 -m zipfile --extract "$wheel" "$root/site"
chmod +x "$root/site/supple/supple"
cp "$here/check.py" "$root"
chroot "$root" /usr/bin/env -i PYTHONPATH=/site /usr/bin/python3 /check.py
