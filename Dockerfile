FROM node:22-bookworm-slim AS node

FROM python:3.12-slim-bookworm AS build
# Building the wheel bundles the page, which takes Node. Only the finished environment leaves this stage.
COPY --from=node /usr/local/bin/node /usr/local/bin/node
COPY --from=node /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm && python -m venv /opt/axiscope
WORKDIR /source
COPY requirements.txt .
RUN /opt/axiscope/bin/pip install --no-cache-dir --requirement requirements.txt
COPY . .
RUN /opt/axiscope/bin/pip install --no-cache-dir --no-deps .

FROM python:3.12-slim-bookworm
RUN useradd --uid 10001 --create-home axiscope && install -d -o axiscope -g axiscope /data
COPY --from=build /opt/axiscope /opt/axiscope
ENV PATH=/opt/axiscope/bin:$PATH AXISCOPE_DATA_DIR=/data HF_HOME=/data/hub
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz', timeout=5)"]
CMD ["axiscope", "serve", "--host", "0.0.0.0", "--port", "8000"]
