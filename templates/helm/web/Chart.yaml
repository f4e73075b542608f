apiVersion: v2
name: web
description: A web server, and a migration that runs before it
version: 1.0.0
