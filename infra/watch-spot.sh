#!/usr/bin/env bash
# Runs on a spot worker. EC2 announces two minutes ahead that it takes the machine back, and this passes that on to Ray.
metadata=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}/latest
ask() { curl --silent --fail --max-time 2 "$@"; }

until token=$(ask --request PUT --header 'X-aws-ec2-metadata-token-ttl-seconds: 60' "$metadata/api/token") &&
  ask --header "X-aws-ec2-metadata-token: $token" "$metadata/meta-data/spot/instance-action"; do
  sleep "${SECONDS_BETWEEN_CHECKS:-5}"
done
ray drain-node --reason DRAIN_NODE_REASON_PREEMPTION --reason-message 'spot interruption' --deadline-remaining-seconds 110
