# From the repository's root:  docker build -f deploy/Dockerfile -t fp8d:0.2.0 .
# The CUDA runtime is linked in, so one image serves hosts with and without a GPU.
# For device tensors, run it and its clients with --pid host --ipc host, which CUDA IPC needs.

FROM nvidia/cuda:13.0.0-devel-ubuntu22.04 AS cuda

FROM debian:12 AS build
COPY --from=cuda /usr/local/cuda-13.0 /usr/local/cuda
ENV PATH=/usr/local/cuda/bin:$PATH
WORKDIR /src
COPY scripts/packages.txt scripts/
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
RUN apt-get update \
 && sed -n 's/^build: //p' scripts/packages.txt | xargs apt-get install -y --no-install-recommends \
 && rm -rf /var/lib/apt/lists/*
COPY . .
RUN cmake -S . -B /build -G Ninja -DFP8D_TESTS=OFF \
 && cmake --build /build \
 && mkdir /staged \
 && cp -a /build/bin /build/lib /staged/

FROM debian:12-slim
# Debian's stable release fixes the versions, and pinning them would shut out its security updates.
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install -y --no-install-recommends \
      libgrpc29 libjansson4 libmicrohttpd12 libpcre2-8-0 libprotobuf-c1 libssl3 libuv1 zlib1g \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 7008 --user-group --no-create-home --shell /usr/sbin/nologin fp8d \
 && install -d -o fp8d -g fp8d -m 0750 /run/fp8d /var/lib/fp8d
COPY --from=build /staged /usr/local
RUN ldconfig
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility FP8D_SERVER=unix:/run/fp8d/fp8d.sock
USER 7008:7008
HEALTHCHECK CMD ["fp8", "status", "--json"]
ENTRYPOINT ["fp8d", "--socket", "/run/fp8d/fp8d.sock", "--socket-group", "7008"]
