# The poller as a Nomad job, on a client that has git and deployer:
#   nomad var put nomad/jobs/deployer-watch NOMAD_ADDR=https://... NOMAD_TOKEN=... DEPLOYER_GIT_TOKEN=...
#   nomad job run -var repo=https://git.example.com/shop.git deployer-watch.nomad.hcl
# Every item of that Variable becomes an environment variable of the poller.

variable "repo" {
  type = string
}

variable "ref" {
  default = "main"
}

variable "plan" {
  default = "plan.yaml"
}

variable "deployer" {
  default = "/usr/local/bin/deployer"
}

job "deployer-watch" {
  group "poller" {
    network {
      port "http" {}
    }

    # The checkout is disposable. This keeps the records of a plan that has only `command` steps.
    ephemeral_disk {
      sticky  = true
      migrate = true
      size    = 1000
    }

    service {
      name     = "deployer-watch"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/healthz"
        interval = "10s"
        timeout  = "5s"
      }
    }

    task "watch" {
      driver       = "raw_exec"
      kill_timeout = "15s"

      config {
        command = var.deployer
        args    = ["watch", var.plan, "--repo", var.repo, "--ref", var.ref, "--listen", "${NOMAD_ADDR_http}"]
      }

      env {
        DEPLOYER_STATE_DIR = "${NOMAD_ALLOC_DIR}/data/deployer"
      }

      template {
        destination = "secrets/watch.env"
        env         = true
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/deployer-watch" }}{{ range .Tuples }}{{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}
        EOT
      }

      resources {
        cpu    = 200
        memory = 256
      }
    }
  }
}
