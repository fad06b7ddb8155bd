ARG BASE_IMAGE=python:3.12-slim
FROM ${BASE_IMAGE}

# torch's CPU build is a tenth of the size of the default one.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --index-url ${TORCH_INDEX} torch torchvision

COPY . /src
RUN pip install --no-cache-dir /src && rm -rf /src && useradd --uid 1000 agefl

# Any user id must work, so home is /tmp. Data sets are downloaded into the mounted folder.
ENV HOME=/tmp \
    USER=agefl \
    XDG_CACHE_HOME=/work/data \
    MPLCONFIGDIR=/tmp/matplotlib \
    FLWR_TELEMETRY_ENABLED=0 \
    FLWR_DISABLE_UPDATE_CHECK=1
USER agefl
WORKDIR /work
CMD ["agefl", "run"]
