# The command alone, for the CronJob in docs/database.md: docker build --tag your-registry/lancepack .
FROM rust:1.95.0-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --profile dist --package lancepack-cli

FROM debian:bookworm-slim
# An object store is reached over TLS.
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -r /var/lib/apt/lists
COPY --from=build /source/target/dist/lancepack /usr/local/bin/lancepack
USER 65532:65532
ENTRYPOINT ["lancepack"]
