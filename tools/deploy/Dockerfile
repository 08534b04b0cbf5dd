# From the top of the source: docker build -f tools/deploy/Dockerfile -t profbpf .
FROM debian:12-slim AS build
WORKDIR /source
COPY Makefile README.md LICENSE ./
COPY bpf bpf
COPY docs docs
COPY include include
COPY tools tools
COPY user user
RUN apt-get update -qq && apt-get install -y -qq make && tools/packages install build
RUN make -j"$(nproc)" install DESTDIR=/installed

FROM debian:12-slim
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends ca-certificates libbpf1 \
        libcapstone4 libcjson1 libcurl4 libmicrohttpd12 libnghttp2-14 && rm -rf /var/lib/apt/lists/*
COPY --from=build /installed/ /
# NVIDIA's container runtime then adds NVML, and reserves no GPU.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=utility
ENTRYPOINT ["profbpf"]
CMD ["serve"]
