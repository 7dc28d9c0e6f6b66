global:
  scrape_interval: 5s

scrape_configs:
  - job_name: srgrad
    authorization:
      credentials_file: /tmp/api-key
    dns_sd_configs:
      - { names: [api], type: A, port: 8000, refresh_interval: 5s }
