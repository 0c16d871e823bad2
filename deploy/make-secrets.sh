#!/bin/sh
# Writes the secrets that Compose and Kubernetes read, to .env beside this file.
set -eu
umask 077
set -C # never replace them: the store cannot be read without its key

{
    for name in HOOKRUNNER_SECRET_KEYS HOOKRUNNER_OPERATOR_TOKEN NATS_SERVICE_PASSWORD \
        NATS_PUBLISHER_PASSWORD NATS_READER_PASSWORD NATS_ROUTE_PASSWORD; do
        # A letter comes first, or nats-server would read the value as a number.
        echo "$name=s$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"
    done
} > "$(dirname "$0")/.env"
