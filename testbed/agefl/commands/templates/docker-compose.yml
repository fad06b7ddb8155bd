# A server with its SuperLink, and one SuperNode for each device. The run's folder appears under
# ./runs. No port is published: the SuperLink has no TLS, and is reached only from these containers.
#
# SCENARIO names a preset or a file in this folder. For more devices, add more clients below.

x-common: &common
  build: .
  user: "${AGEFL_USER:-1000:1000}" # On Linux, set AGEFL_USER=$(id -u):$(id -g) if that differs.
  init: true

x-client: &client
  <<: *common
  volumes: [".:/work:ro"]
  depends_on: [server]

services:
  server:
    <<: *common
    volumes: [".:/work"]
    command: agefl run ${SCENARIO:-scenario.toml} --engine superlink --listen 0.0.0.0:8000

  # `agefl node` runs flower-supernode, and ends it once the server has gone.
  client-0:
    <<: *client
    command: agefl node --superlink server:8000 --node-config partition-id=0
  client-1:
    <<: *client
    command: agefl node --superlink server:8000 --node-config partition-id=1
  client-2:
    <<: *client
    command: agefl node --superlink server:8000 --node-config partition-id=2
  client-3:
    <<: *client
    command: agefl node --superlink server:8000 --node-config partition-id=3
  client-4:
    <<: *client
    command: agefl node --superlink server:8000 --node-config partition-id=4
  client-5:
    <<: *client
    command: agefl node --superlink server:8000 --node-config partition-id=5

  # `docker compose up` fails only when a dependency does, so this hands it the run's status.
  status:
    <<: *common
    depends_on:
      server: { condition: service_completed_successfully }
    command: echo The run succeeded.
