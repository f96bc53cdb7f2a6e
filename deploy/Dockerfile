# One program an image, with the files that `cargo run -p tenon-package images` gives it. From the repository's root:
#   docker build -f deploy/Dockerfile --build-arg PROGRAM=tenon-scheduler -t localhost/tenon-scheduler:0.1.0 .

FROM rust:1.95.0-bookworm AS build
WORKDIR /src
COPY . .
ARG PROGRAM=tenon
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo run --locked -p tenon-package -- files "$PROGRAM" --out /out

FROM scratch
COPY --from=build /out/ /
USER 65532:65532
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/entrypoint"]
