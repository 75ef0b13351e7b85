# One image for web, scheduler and worker. docs/reference/fleet.md shows how to add a toolchain.
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/stackqual \
    && /opt/stackqual/bin/pip install --no-cache-dir --constraint constraints.txt .

# Bookworm has git 2.39 and bubblewrap 0.8, the oldest that stackqual works with.
FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates git git-lfs \
        openssh-client \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/stackqual /opt/stackqual
# The environment stays off PATH, so that a gate's `python` is not stackqual's.
# A new volume takes the owner and mode of the folder that it is mounted on.
RUN ln -s /opt/stackqual/bin/stackqual /usr/local/bin/stackqual \
    && groupadd --gid 10001 stackqual \
    && useradd --uid 10001 --gid 10001 --create-home stackqual \
    && install -d -o 10001 -g 10001 -m 700 /var/lib/stackqual /var/lib/stackqual-blobs
ENV STACKQUAL_HOME=/var/lib/stackqual
USER 10001:10001
WORKDIR /home/stackqual
EXPOSE 8000
CMD ["stackqual", "--help"]
