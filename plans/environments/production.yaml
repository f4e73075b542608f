env: production
count: 2
promote: manual
database_url: postgres://db.example/shop
