ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY engine engine
COPY client client
COPY service service
RUN python3 -m venv /opt/srgrad \
 && /opt/srgrad/bin/pip install --no-cache-dir -c constraints.txt '.[cluster,loadtest]' s3fs

FROM ${PYTHON_IMAGE}
RUN useradd --uid 10001 --create-home srgrad && install -d -o srgrad /data /cache /reports
COPY --from=build /opt/srgrad /opt/srgrad
ENV PATH=/opt/srgrad/bin:$PATH SRGRAD_HOST=0.0.0.0 SRGRAD_DATA_DIR=/data SRGRAD_CACHE_DIR=/cache
USER 10001
WORKDIR /home/srgrad
# On a processor unlike the builder's, the first start compiles them again into the same folder.
RUN python -c "from srgrad_engine.native.warming import warm_kernels; warm_kernels()"
# An extra to add, such as cuda. It comes last, so that images with and without it share the layers above.
ARG EXTRA=""
USER root
COPY constraints.txt /opt/srgrad/
RUN [ -z "$EXTRA" ] || pip install --no-cache-dir -c /opt/srgrad/constraints.txt "srgrad[$EXTRA]"
USER 10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=180s \
  CMD ["python", "-S", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["srgrad", "serve"]
