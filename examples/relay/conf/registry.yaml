ports:
  customer:
    type: http
    url: "{params.url}"
    allow_hosts: ["${NODE_ADDRESS}"]      # in production: [hooks.acme.example, "*.globex.example"]
    sign: "${DELIVERY_SECRET}"
    side_effect: true
    statuses: {410: fail}                 # the customer has closed its endpoint
    shared_rate_per_s: 50
