#!/bin/sh
# Writes NAME.pem and NAME.key for two authorities, a daemon and three clients.
set -eu

issue() {
  name=$1
  subject=$2
  shift 2
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
    -subj "/CN=$subject" -keyout "$name.key" -out "$name.pem" "$@"
}

issue ca ca
issue other-ca other-ca
issue daemon daemon -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1,DNS:localhost
issue ada ada -CA ca.pem -CAkey ca.key
issue bob bob -CA ca.pem -CAkey ca.key
issue stranger ada -CA other-ca.pem -CAkey other-ca.key
