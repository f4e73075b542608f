# A plain jobspec with an HCL2 variable. It works with `nomad job run` too.
variable "version" {
  type = string
}

job "migrate" {
  datacenters = ["dc1"]
  type        = "batch"

  group "migrate" {
    task "migrate" {
      driver = "raw_exec"

      config {
        command = "/bin/echo"
        args    = ["migrating the schema to", var.version]
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
