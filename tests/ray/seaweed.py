"""SeaweedFS as an S3 server, which contacts nothing."""

import json

from cluster.one_machine import free_port

CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": "not-a-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def server_command(folder, host, port):
    """To be run in `folder`. Anyone may read the bucket "public"."""
    keys = {"accessKey": CREDENTIALS["AWS_ACCESS_KEY_ID"], "secretKey": CREDENTIALS["AWS_SECRET_ACCESS_KEY"]}
    tester = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "List", "Write"]}
    anyone = {"name": "anonymous", "actions": ["Read:public", "List:public"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [tester, anyone]}))
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    options = f"-ip={host} -ip.bind={host} -dir=. -s3 -s3.config=s3.json -s3.port={port} -s3.port.iceberg=0"
    options += f" -s3.port.grpc={free_port()} -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.max=40"
    options += " -filer.localSocket=filer.sock -s3.localSocket=s3.sock"
    return ["weed", "server", *options.split(), *ports]
