# The last stage is the service. The "connect" stage is only for Compose's kafka profile.

FROM maven:3-eclipse-temurin-21 AS connectors
ARG DEBEZIUM_VERSION=3.6.1.Final
WORKDIR /build
RUN printf '%s' \
      '<project><modelVersion>4.0.0</modelVersion>' \
      '<groupId>onemoment</groupId><artifactId>connectors</artifactId><version>1</version>' \
      '<dependencies><dependency><groupId>io.debezium</groupId>' \
      "<artifactId>debezium-connector-postgres</artifactId><version>${DEBEZIUM_VERSION}</version>" \
      '</dependency></dependencies></project>' > pom.xml \
 && mvn -q -B dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory=debezium

FROM apache/kafka:4.3.0 AS connect
COPY --from=connectors /build/debezium /opt/connectors/debezium
CMD ["/opt/kafka/bin/connect-distributed.sh", "/etc/connect.properties"]

FROM python:3.12-slim-bookworm AS build
RUN pip install --no-cache-dir uv
ARG EXTRAS="--extra kafka --extra otel"
ENV UV_PROJECT_ENVIRONMENT=/opt/onemoment UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /build
# Dependencies first, so that a change to the code does not fetch them again.
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --no-install-project ${EXTRAS}
COPY . .
RUN uv sync --frozen --no-dev --no-editable ${EXTRAS}

FROM python:3.12-slim-bookworm AS service
ARG SYSTEM_PACKAGES=""
RUN apt-get update \
 && apt-get install -y --no-install-recommends curl ${SYSTEM_PACKAGES} \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --create-home onemoment \
 && install -d -o onemoment /home/onemoment/.cache
COPY --from=build /opt/onemoment /opt/onemoment
COPY examples /examples
ENV PATH=/opt/onemoment/bin:$PATH
USER onemoment
WORKDIR /examples/cards
EXPOSE 8000
HEALTHCHECK --interval=5s --start-period=3m CMD ["curl", "-fsS", "http://127.0.0.1:8000/readyz"]
CMD ["onemoment", "serve", ".", "--host", "0.0.0.0", "--port", "8000"]
