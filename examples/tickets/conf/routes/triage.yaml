summary: "join(' -> ', [body.ticket, body.team])"
steps:
  - to: helpdesk
    into: ticket
  - do_try:
      steps:
        - to: {port: classifier, body: vars.ticket.text}
      catch:
        # With the model down, the ticket still reaches somebody, and the case says that it was not classified.
        - steps:
            - set_body: "{team: 'other'}"
            - degrade: unclassified
  - set_body: "{ticket: vars.ticket.id, team: body.team}"
  - to: webhook
    into: receipt
