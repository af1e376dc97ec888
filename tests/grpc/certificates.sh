#!/bin/sh
# Writes NAME.pem and NAME.key for two authorities, a daemon and three clients; with an argument,
# also for clients whose names take other forms.
set -eu

issue() {
  name=$1
  subject=$2
  shift 2
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
    -subj "$subject" -keyout "$name.key" -out "$name.pem" "$@"
}

issue ca /CN=ca
issue other-ca /CN=other-ca
issue daemon /CN=daemon -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1,DNS:localhost
issue ada /CN=ada -CA ca.pem -CAkey ca.key
issue bob /CN=bob -CA ca.pem -CAkey ca.key
issue stranger /CN=ada -CA other-ca.pem -CAkey other-ca.key

[ $# -gt 0 ] || exit 0
spiffe=subjectAltName=DNS:pod.team.test,URI:spiffe://team.test
issue trainer /CN=ada -CA ca.pem -CAkey ca.key -addext "$spiffe/trainer"
issue renewed /O=team -CA ca.pem -CAkey ca.key -addext "$spiffe/trainer"
issue server /CN=ada -CA ca.pem -CAkey ca.key -addext "$spiffe/server"
issue host /O=team -CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:host.team.test,DNS:other.test
issue nameless /O=team -CA ca.pem -CAkey ca.key
