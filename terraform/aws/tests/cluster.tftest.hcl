mock_provider "aws" {
  source = "./tests/mocks"
}

variables {
  name        = "logs"
  zones       = ["eu-west-1a", "eu-west-1b", "eu-west-1c"]
  bookies     = 4
  credentials = "../testdata/credentials"
  binary      = { file = "../testdata/binary", sha256 = "500a0b962ac4838e6da00048b10f71313802ad59533d657cf7714c3c0464dbad" }
}

run "a_cluster" {
  variables {
    client_cidrs = ["10.1.0.0/16"]
  }

  assert {
    condition = alltrue([for name, node in aws_instance.node : alltrue([
      for disk, attachment in aws_volume_attachment.disk :
      aws_ebs_volume.disk[disk].availability_zone == one([for subnet in aws_subnet.storage : subnet.availability_zone if subnet.id == node.subnet_id])
      && strcontains(node.user_data, "Store_${attachment.volume_id}'")
      if attachment.instance_id == node.id
    ])]) && length(aws_volume_attachment.disk) == 3 + 2 * 4
    error_message = "Each disk must be in the zone of its machine, whose script names it."
  }
  assert {
    condition = alltrue(concat(
      [for disk in aws_ebs_volume.disk : disk.encrypted],
      [for node in aws_instance.node : node.root_block_device[0].encrypted],
      [tobool(aws_launch_template.broker.block_device_mappings[0].ebs[0].encrypted)],
      [for bucket in ["history", "binary"] : one(aws_s3_bucket_server_side_encryption_configuration.bucket[bucket].rule).apply_server_side_encryption_by_default[0].sse_algorithm == "AES256"],
    ))
    error_message = "A disk or a bucket is not encrypted."
  }
  assert {
    condition = alltrue([for name, bucket in aws_s3_bucket.bucket : alltrue([
      for flag in ["block_public_acls", "block_public_policy", "ignore_public_acls", "restrict_public_buckets"] : aws_s3_bucket_public_access_block.bucket[name][flag]
    ]) && jsondecode(aws_s3_bucket_policy.tls_only[name].policy).Statement[0].Effect == "Deny"])
    error_message = "A bucket can be made public, or be reached without TLS."
  }
  assert {
    condition     = aws_lb.brokers.internal && length(aws_internet_gateway.nat) == 0 && !anytrue([for node in aws_instance.node : node.associate_public_ip_address])
    error_message = "The network is not private."
  }
  assert {
    condition = toset([for rule in aws_vpc_security_group_ingress_rule.flow : format(
      "%s > %s:%d", [for name, id in local.groups : name if id == rule.referenced_security_group_id][0], [for name, id in local.groups : name if id == rule.security_group_id][0], rule.to_port,
      )]) == toset([
      "meta > meta:2380", "bookie > meta:2379", "broker > meta:2379", "broker > bookie:3181", "broker > broker:6660",
      "balancer > broker:6660", "balancer > broker:6650", "balancer > broker:8080", "meta > secrets:443", "bookie > secrets:443", "broker > secrets:443",
    ])
    error_message = "The calls between groups are not those that a cluster makes."
  }
  assert {
    condition = alltrue([for name, rule in aws_vpc_security_group_ingress_rule.flow :
      aws_vpc_security_group_egress_rule.flow[name].security_group_id == rule.referenced_security_group_id
      && aws_vpc_security_group_egress_rule.flow[name].referenced_security_group_id == rule.security_group_id
    ]) && length(aws_vpc_security_group_egress_rule.range) == 0
    error_message = "What may go out is not what may come in."
  }
  assert {
    condition     = !anytrue([for rule in aws_vpc_security_group_ingress_rule.range : contains([local.groups.meta, local.groups.bookie], rule.security_group_id)])
    error_message = "A range of addresses can reach a storage node."
  }
  assert {
    condition = toset(output.pulsar.works_from) == toset(["10.42.1.0/24", "10.42.2.0/24", "10.42.3.0/24", "10.1.0.0/16"]) && toset(output.pulsar.works_from) == toset([
      for rule in aws_vpc_security_group_ingress_rule.range : rule.cidr_ipv4 if rule.security_group_id == local.groups.broker && rule.to_port == 6650
    ])
    error_message = "The output does not say from where Pulsar's clients can reach brokers."
  }
  assert {
    condition     = alltrue([for mapping in aws_lb.brokers.subnet_mapping : strcontains(output.client_command, "${mapping.private_ipv4_address}:6660")])
    error_message = "The client's command does not name the balancer."
  }
  assert {
    condition = toset(flatten([for statement in jsondecode(aws_iam_role_policy.boot["bookie"].policy).Statement : statement.Resource])) == toset(concat(
      [for name in ["ca.crt", "node.pem", "token.key.pub"] : aws_secretsmanager_secret.file[name].arn], ["${aws_s3_bucket.bucket["binary"].arn}/*"],
    ))
    error_message = "A bookie must reach its three secrets and the binary, and no more."
  }
  assert {
    condition = aws_iam_role_policy.history.role == aws_iam_instance_profile.role["broker"].role && {
      for statement in jsondecode(aws_iam_role_policy.history.policy).Statement : trimprefix(one(statement.Resource), aws_s3_bucket.bucket["history"].arn) => join(" ", statement.Action)
      } == {
      ""         = "s3:ListBucket s3:ListBucketMultipartUploads"
      "/varve/*" = "s3:PutObject s3:GetObject s3:DeleteObject s3:AbortMultipartUpload"
    }
    error_message = "The brokers' rights on the history are not those in docs/offload.md."
  }
  assert {
    condition     = alltrue([for machine in concat(values(aws_instance.node), [aws_launch_template.broker]) : machine.metadata_options[0].http_tokens == "required"])
    error_message = "A machine hands out its credentials without a session token."
  }
  assert {
    condition     = alltrue([for script in module.boot.scripts : length(script) < 14000])
    error_message = "A script comes near EC2's limit of 16 KiB."
  }
  assert {
    condition     = aws_autoscaling_group.brokers.wait_for_elb_capacity == 3 && aws_lb_target_group.port["grpc"].health_check[0].path == "/readyz"
    error_message = "The apply does not wait for the brokers."
  }
}

run "with_a_url_operators_and_a_remote" {
  variables {
    binary         = { url = "https://example.com/v1/varve", sha256 = "500a0b962ac4838e6da00048b10f71313802ad59533d657cf7714c3c0464dbad" }
    operator_cidrs = ["10.2.0.0/24"]
    remote_cidrs   = ["10.3.0.0/24"]
  }
  expect_failures = [check.nodes_are_current]

  assert {
    condition     = keys(aws_s3_bucket.bucket) == ["history"] && aws_route.download[0].nat_gateway_id == aws_nat_gateway.nat[0].id
    error_message = "A URL needs a way out, and no bucket."
  }
  assert {
    condition     = strcontains(base64decode(aws_launch_template.broker.user_data), "binary_url='https://example.com/v1/varve'")
    error_message = "Brokers do not use the URL."
  }
  assert {
    condition     = toset([for rule in aws_vpc_security_group_egress_rule.range : "${rule.cidr_ipv4}:${rule.to_port}"]) == toset(["0.0.0.0/0:443", "10.3.0.0/24:6660"])
    error_message = "Only HTTPS and replication may leave."
  }
  assert {
    condition = toset([
      for rule in aws_vpc_security_group_ingress_rule.range : "${rule.cidr_ipv4}:${rule.to_port}" if rule.security_group_id == local.groups.meta
    ]) == toset(["10.2.0.0/24:22", "10.2.0.0/24:8080"])
    error_message = "Operators must reach SSH and HTTP on an etcd member, and no more."
  }
}
