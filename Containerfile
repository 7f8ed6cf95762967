FROM debian:12-slim AS build
COPY . /src/cplb
WORKDIR /src/cplb
RUN apt-get update && apt-get build-dep -y --no-install-recommends . && dpkg-buildpackage -b -uc

FROM debian:12-slim
COPY --from=build /src/cplb_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/cplb_*.deb \
    && rm -rf /tmp/*.deb /var/lib/apt/lists/*
ENTRYPOINT ["/usr/bin/cplb"]
CMD ["run", "-c", "/etc/cplb/cplb.yaml"]
