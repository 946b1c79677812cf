# MLflow on Postgres, and an S3 server with the bucket `oxherd`, for this machine alone. See docs/deployment.md.
name: oxherd

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set it in infra/.env}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in infra/.env}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-mlflow-build: &mlflow-build
  context: ..
  dockerfile: infra/Dockerfile
  target: mlflow

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the temporary server of a first start answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      start_period: 60s

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command:
      - server
      - -dir=/data
      # The master, volume server and filer ask for no key, so they stay on the container's loopback.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment: *s3-keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 60s

  bucket:
    build: *mlflow-build
    command:
      - python
      - -c
      - |
        import boto3, json
        s3 = boto3.resource("s3")
        if s3.Bucket("oxherd") not in s3.buckets.all():
            s3.create_bucket(Bucket="oxherd")
        lifecycle = json.load(open("lifecycle.json"))
        lifecycle["Rules"][0]["Filter"] = {"Prefix": ""}  # this whole bucket is Oxherd's
        s3.BucketLifecycleConfiguration("oxherd").put(LifecycleConfiguration=lifecycle)
    volumes: ["./lifecycle.json:/app/lifecycle.json:ro"]
    environment: *s3-client
    depends_on:
      s3: { condition: service_healthy }

  mlflow:
    build: *mlflow-build
    restart: unless-stopped
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=2
      - --allowed-hosts=localhost:*,127.0.0.1:*,mlflow:5000 # it answers 403 to any other Host header
      - --backend-store-uri=postgresql+psycopg://mlflow@postgres/mlflow
      - --artifacts-destination=s3://oxherd/mlflow
    environment:
      <<: *s3-client
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env} # not in the URI, where it would need escaping
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_MODEL_CATALOG_URI: ""
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false" # the job runners serve only MLflow's LLM features
    ports: ["127.0.0.1:5000:5000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:5000/health')"]
      interval: 5s
      start_period: 120s
    depends_on:
      postgres: { condition: service_healthy }
      bucket: { condition: service_completed_successfully }

volumes:
  postgres:
  s3:
