#!/bin/sh
# Generates each of the stack's secrets once, into the folders under $1.
# Every folder is a volume of its own, mounted only into the containers that need it. That, and
# not the files' mode, keeps them apart: each image runs as another user.
set -eu
umask 022
cd "$1"

write() {
    printf '%s' "$2" >"$1.new"
    mv "$1.new" "$1"
}

generate() {
    [ -s "$1" ] && return
    secret=$(od -An -v -N32 -tx1 /dev/urandom | tr -d ' \n')
    [ ${#secret} -eq 64 ]
    write "$1" "$secret"
}

generate admin/FIRETOWER_ADMIN_TOKEN
generate metrics/FIRETOWER_METRICS_TOKEN
generate postgres/password
generate redis/password
generate grafana/password

write postgres/FIRETOWER_DATABASE_URL \
    "postgresql://firetower:$(cat postgres/password)@postgres:5432/firetower"
write redis/FIRETOWER_REDIS_URL "redis://:$(cat redis/password)@redis:6379/0"
write redis/redis.conf "requirepass $(cat redis/password)"
