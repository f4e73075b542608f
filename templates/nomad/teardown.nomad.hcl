# A poststop task that needs a Nomad Variable.
#
# By the time a poststop task starts, the server may no longer accept its allocation's identity.
# So the main task reads the Variable while it may, into the allocation's shared folder, and the
# poststop task reads that file. Other tasks of the group, and tokens with read-fs, can read it too.
#
#   nomad var put nomad/jobs/teardown token=...
variable "log" {
  description = "A file in which the teardown notes that it ran."
  default     = "/dev/null"
}

job "teardown" {
  datacenters = ["dc1"]

  update {
    min_healthy_time = "2s"
  }

  group "app" {
    task "app" {
      driver = "raw_exec"

      template {
        destination = "../alloc/teardown.env"
        change_mode = "noop"
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/teardown" }}TOKEN={{ .token.Value | toJSON }}{{ end }}
        EOT
      }

      config {
        command = "/bin/sleep"
        args    = ["86400"]
      }
    }

    task "deregister" {
      driver = "raw_exec"

      lifecycle {
        hook = "poststop"
      }

      template {
        source      = "../alloc/teardown.env"
        destination = "secrets/teardown.env"
        env         = true
      }

      env {
        LOG = var.log
      }

      config {
        command = "/bin/sh"
        args    = ["-c", "rm ../alloc/teardown.env; test -n \"$TOKEN\" && echo torn down >> \"$LOG\""]
      }
    }
  }
}
