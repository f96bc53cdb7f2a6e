# One program an image. From the repository's root:
#   docker build -f deploy/Dockerfile --build-arg PROGRAM=tenon-scheduler -t localhost/tenon-scheduler:0.1.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
ARG PROGRAM=tenon
ARG PROFILE=release
ARG CARGO_FLAGS=
ARG OUT=/out
# With --workspace, every program has the same features, and the images share what is compiled.
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --locked --workspace --profile "$PROFILE" --bin "$PROGRAM" $CARGO_FLAGS \
    && mkdir -p "$OUT" \
    && cp "${CARGO_TARGET_DIR:-target}/$(echo "$PROFILE" | sed 's/^dev$/debug/')/$PROGRAM" "$OUT/" \
    && ln -s "$PROGRAM" "$OUT/entrypoint"

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/ /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/entrypoint"]
