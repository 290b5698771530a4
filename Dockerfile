# docker build -t axiscope .
# docker build -t axiscope:cuda --build-arg VARIANT=cuda .
ARG VARIANT=cpu

FROM node:22-bookworm-slim AS node

# Building the wheel bundles the page, which takes Node.
FROM python:3.12-slim-bookworm AS wheel
COPY --from=node /usr/local/bin/node /usr/local/bin/node
COPY --from=node /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
WORKDIR /source
COPY . .
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .

# Each variant is a system with Python, and the pinned dependencies in /opt/axiscope.
FROM python:3.12-slim-bookworm AS cpu
COPY requirements.txt /opt/
RUN python -m venv /opt/axiscope \
    && /opt/axiscope/bin/pip install --no-cache-dir --requirement /opt/requirements.txt

# pycuda is built from source, against the toolkit. The driver comes from the host.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04 AS cuda-build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
COPY requirements-cuda.txt /opt/
RUN python3 -m venv /opt/axiscope \
    && /opt/axiscope/bin/pip install --no-cache-dir --requirement /opt/requirements-cuda.txt

FROM nvidia/cuda:13.0.2-runtime-ubuntu24.04 AS cuda
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=cuda-build /opt/axiscope /opt/axiscope
COPY --from=cuda-build /usr/local/cuda/bin/ptxas /usr/local/bin/ptxas
# NVIDIA's own prints a banner before every command.
ENTRYPOINT []

FROM ${VARIANT}
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    /opt/axiscope/bin/pip install --no-cache-dir --no-deps /wheel/*.whl \
    && useradd --uid 10001 --no-log-init --create-home axiscope \
    && install -d -o axiscope -g axiscope /data
ENV PATH=/opt/axiscope/bin:$PATH AXISCOPE_DATA_DIR=/data HF_HOME=/data/hub
USER 10001
WORKDIR /home/axiscope
VOLUME /data
EXPOSE 8000
# Not urllib, which would send this to any proxy that is set for the hub.
HEALTHCHECK --timeout=10s --start-period=30s CMD ["python", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
CMD ["axiscope", "serve", "--host", "0.0.0.0", "--port", "8000"]
