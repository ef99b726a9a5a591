# From the repository's root: docker build -f deploy/Dockerfile -t aacp-signer .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY requirements/build.txt requirements/runtime.txt requirements/
# Wheels only: building a dependency from source would fetch build tools that no hash covers.
RUN python -m venv /opt/build \
 && python -m venv --without-pip /opt/aacp-signer \
 && /opt/build/bin/pip install --require-hashes --only-binary :all: --no-deps -r requirements/build.txt \
 && /opt/build/bin/pip --python /opt/aacp-signer/bin/python install --require-hashes --only-binary :all: \
    --no-deps -r requirements/runtime.txt
COPY pyproject.toml README.md ./
COPY proto proto
COPY server server
COPY clients clients
RUN /opt/build/bin/pip wheel --no-deps --no-build-isolation --wheel-dir dist . \
 && /opt/build/bin/pip --python /opt/aacp-signer/bin/python install --no-deps --no-index dist/*.whl

FROM ${BASE} AS base
RUN groupadd --gid 10001 aacp-signer \
 && useradd --uid 10001 --gid 10001 --home-dir /var/lib/aacp-signer --shell /usr/sbin/nologin aacp-signer \
 && install -d -o 10001 -g 10001 -m 0700 /var/lib/aacp-signer
COPY --from=build /opt/aacp-signer /opt/aacp-signer
ENV PATH=/opt/aacp-signer/bin:$PATH AACP_SIGNER_CONFIG=/etc/aacp-signer/signer.toml
EXPOSE 7443 7480 7490
# The service reaps its own workers and drains on SIGTERM, so it can be process 1.
ENTRYPOINT ["aacp-signer"]
CMD ["serve"]

# For deploy/compose. SoftHSM keeps its keys in files, so it protects nothing.
FROM base AS softhsm
RUN apt-get update \
 && apt-get install --yes --no-install-recommends libsofthsm2 \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o 10001 -g 10001 -m 0700 /srv/aacp/shared /srv/aacp/anchor /srv/aacp/client
USER 10001:10001

# The default. It has no PKCS#11 module: add your vendor's in an image built from this one.
FROM base AS signer
USER 10001:10001
