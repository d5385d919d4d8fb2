defaults:
  max_attempts: 4
ports:
  helpdesk:
    type: http
    method: GET
    url: "${HELPDESK_URL}/tickets/{body.ticket}"
  classifier:
    type: openai
    base_url: "${MODEL_URL}"
    model: "${MODEL}"
    prompt: Say which team should handle this support ticket.
    schema:
      type: object
      properties:
        team: {type: string, enum: [billing, technical, other]}
      required: [team]
      additionalProperties: false
  webhook:
    type: http
    url: "${WEBHOOK_URL}"
    sign: "${WEBHOOK_SECRET}"
    side_effect: true
