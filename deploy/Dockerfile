# From the repository's root: docker build -f deploy/Dockerfile -t hookrunner .
FROM nats:2.15.1-alpine AS nats

FROM python:3.13-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
WORKDIR /source
COPY . .
RUN python -m venv /opt/hookrunner \
    && /opt/hookrunner/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.13-slim-bookworm
# The base image has no compiled standard library, and a sandbox cannot write one.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libseccomp2 \
    && rm -rf /var/lib/apt/lists/* \
    && python -m compileall -q -x '/(tests?|site-packages)/' /usr/local/lib/python3.13 \
    && useradd --uid 10001 --user-group --home-dir /data --no-create-home hookrunner \
    && install -d -o hookrunner -g hookrunner -m 711 /data
COPY --from=nats /usr/local/bin/nats-server /usr/local/bin/nats-server
COPY --from=build /opt/hookrunner /opt/hookrunner
ENV PATH=/opt/hookrunner/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    HOOKRUNNER_DATA=/data \
    HOOKRUNNER_HOST=0.0.0.0 \
    HOOKRUNNER_PORT=8080 \
    HOOKRUNNER_FETCH_NATS=false
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
ENTRYPOINT ["hookrunner"]
CMD ["serve"]
