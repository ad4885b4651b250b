# The default install, serving the store in the volume /data. See docs/teams/operations.md.
# .ci/wheel reads the COPY, `RUN pip` and CMD lines and runs them, so each must stay on one line.
FROM python:3.14-slim

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /build
COPY pyproject.toml README.md ./
COPY lexicons lexicons
COPY src src
RUN pip install --quiet --only-binary :all: .

# The home directory is the volume, so the encoder is downloaded only once.
RUN useradd --uid 10001 --home-dir /data --no-create-home groomwatch && install -d -o groomwatch -m 700 /data
USER 10001
ENV HOME=/data
WORKDIR /data
VOLUME /data

EXPOSE 8000
CMD ["groomwatch", "serve", "store", "--host", "0.0.0.0", "--behind-proxy"]
