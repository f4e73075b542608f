# One job for each release. A job's label cannot hold a variable, but its `id` and `name` can.
variable "version" {
  type = string
}

job "worker" {
  id          = "worker-${var.version}"
  name        = "worker-${var.version}"
  datacenters = ["dc1"]

  update {
    min_healthy_time = "1s"
  }

  group "worker" {
    task "worker" {
      driver = "raw_exec"

      config {
        command = "/bin/sleep"
        args    = ["86400"]
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
