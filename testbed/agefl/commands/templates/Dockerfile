# agefl's own image, with your packages. Your code and data are mounted, not copied.
ARG BASE_IMAGE=agefl
FROM ${BASE_IMAGE}
USER root
COPY requirements.txt /tmp/requirements.txt
RUN pip install --no-cache-dir -r /tmp/requirements.txt
USER agefl
