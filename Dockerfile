FROM python:3.14-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /src
COPY . .
ENV UV_PROJECT_ENVIRONMENT=/opt/kalmix UV_PYTHON_DOWNLOADS=never
RUN uv sync --locked --no-dev --extra nats --no-editable --no-cache

FROM python:3.14-slim
RUN useradd --uid 10001 --user-group --no-create-home kalmix \
    && install -d -o kalmix -g kalmix /var/lib/kalmix /var/cache/kalmix
COPY --from=build /opt/kalmix /opt/kalmix
ARG CONFIG=configs/quickstart.toml
COPY ${CONFIG} /etc/kalmix/config.toml
ENV PATH=/opt/kalmix/bin:$PATH KALMIX_CACHE=/var/cache/kalmix
USER 10001:10001

# Kernels belong to a processor model and a config's shape. Any other compiles at its first start, so the cache
# stays writable. It is filled before VOLUME, after which some builders discard changes.
RUN kalmix compile /etc/kalmix/config.toml
VOLUME ["/var/lib/kalmix", "/var/cache/kalmix"]

EXPOSE 9641
HEALTHCHECK --interval=10s --start-period=120s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9641/readyz', timeout=5)"]
ENTRYPOINT ["kalmix"]
CMD ["run", "/etc/kalmix/config.toml", "--state", "/var/lib/kalmix", "--http", "0.0.0.0:9641"]
