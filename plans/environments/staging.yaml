env: staging
database_url: postgres://db.staging.example/shop
