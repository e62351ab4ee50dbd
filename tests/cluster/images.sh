#!/bin/sh
# Builds the test cluster's images from this machine's own programs. usage: images.sh FOLDER
set -eu
mkdir "$1"
cd "$1"

# pack NAME ROOT COMMAND: an archive as `docker save` writes it.
pack() {
    tar --create --file layer --directory "$2" .
    architecture=$(dpkg --print-architecture) digest=$(sha256sum < layer | cut -c-64)
    cat > config <<END
{"architecture": "$architecture", "os": "linux", "config": {"Cmd": $3, "Env": ["PATH=/usr/bin:/bin"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
END
    echo "[{\"Config\": \"config\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer\"]}]" > manifest.json
    tar --create --remove-files --file "$(basename "${1%:*}").tar" manifest.json config layer
}

mkdir -p busybox/bin
cp "$(command -v busybox)" busybox/bin
busybox --list | grep -vx busybox | while read -r name; do ln -s busybox "busybox/bin/$name"; done
pack gatework.test/pause:1 busybox '["sleep", "inf"]'
pack busybox:1.37 busybox '["sh"]'

# It has no tar, since an image needs none.
mkdir -p work/usr/bin work/etc work/open
chmod 777 work/open
ln -s usr/bin work/bin
for name in sh bash awk cmp find grep sed setsid git python3 $(dpkg --listfiles coreutils | sed -n 's,^\(/usr\)\?/bin/,,p'); do
    cp "$(PATH=/usr/bin:/bin which "$name")" "work/usr/bin/$name"
done
library=$(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))')
cp --parents --recursive --dereference "$library" work
{
    ldd work/usr/bin/* "$library"/lib-dynload/* 2> /dev/null | grep -o '\s/[^ ]*'
    # For gatework and the agent programs, which are lent to a pod.
    ldconfig --print-cache | grep -Eo '/.*/lib(gcc_s|rt|dl|pthread|util)\.so\.[0-9]$'
} | xargs realpath --no-symlinks | sort --unique | xargs -n 1 cp --parents --dereference --target-directory work
echo 'nobody:x:65534:65534::/:/bin/sh' > work/etc/passwd
pack gatework.test/work:1 work '["sh"]'
rm -r busybox work
