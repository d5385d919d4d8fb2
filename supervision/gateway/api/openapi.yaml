openapi: 3.1.0
info:
  title: Recloser
  version: "1"
  description: Submit cases, follow them, and operate a node.
components:
  securitySchemes:
    token: {type: http, scheme: bearer}

  parameters:
    user: {name: user, in: query, description: "Who asks, for the audit log.", schema: {type: string}}
    why: {name: why, in: query, description: "The reason, for the audit log.", schema: {type: string}}
    wait:
      name: wait
      in: query
      description: Seconds to wait for the cases to end.
      schema: {type: number, minimum: 0, maximum: 3600}
    batch:
      name: batch
      in: query
      description: Read the body as an array or NDJSON of items.
      schema: {type: boolean}
    idempotency_key:
      name: Idempotency-Key
      in: header
      description: The same key and content count once. A route with a key of its own ignores it.
      schema: {type: string, minLength: 1, maxLength: 1024}
    plant:
      name: plant
      in: query
      description: Only these plants, among those of the token.
      schema: {type: array, items: {type: string}}
    state:
      name: state
      in: query
      schema:
        enum: [queued, running, waiting, retry_wait, terminalizing, terminal, failed_infra, timed_out, cancelled, parked]
    key:
      name: key
      in: query
      description: An intake key. One that is a list is written as JSON.
      schema: {type: string, minLength: 1}
    since:
      name: since
      in: query
      description: Only cases accepted then or later. An ISO 8601 time, or a duration such as `2h` before now.
      schema: {type: string}
    until: {name: until, in: query, description: Only cases accepted before then., schema: {type: string}}
    reason: {name: reason, in: query, schema: {type: string, minLength: 1}}
    outage: {name: outage, in: query, description: Only cases that an outage stopped., schema: {type: boolean}}
    route: {name: route, in: query, schema: {type: string, minLength: 1}}
    cursor:
      name: cursor
      in: query
      description: The `next` of the page before.
      schema: {type: string}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}

  requestBodies:
    Items:
      required: true
      content:
        application/json: {schema: {}}
        application/x-ndjson: {schema: {type: string}}
    Signal:
      content:
        application/json: {schema: {}}
    Order:
      content:
        application/json: {schema: {$ref: "#/components/schemas/Order"}}
    ResolveOrder:
      required: true
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Order"
            required: [as]
            properties: {as: {enum: [sent, refused]}, step: {type: [string, "null"]}}
    ForcedOrder:
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Order"
            properties: {force: {type: boolean}, rest: {type: boolean}, skip_undo: {type: boolean}}
    CaseIds:
      required: true
      content:
        application/json:
          schema:
            type: object
            required: [case_ids]
            properties:
              case_ids: {type: array, maxItems: 1000, items: &case_id {type: string, pattern: "^[0-9a-f]{32}$"}}
    Delivery:
      required: true
      content:
        application/json: {schema: {}}
        application/x-www-form-urlencoded: {schema: {type: object}}
    PlantSettings:
      content:
        application/json:
          schema: {type: object, description: "The keys of a plant's file."}
    TokenOrder:
      required: true
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Order"
            required: [plants, scopes]
            properties:
              plants: {type: array, minItems: 1, items: {type: string}, examples: [["*"]]}
              scopes: &scopes {type: array, minItems: 1, items: {enum: [submit, signal, read, operate]}}
              name: &text_or_null {type: [string, "null"]}
              expires_in_ms: {type: [integer, "null"], minimum: 1}

  responses:
    SignalReceipt:
      description: The signal is on disk.
      content:
        application/json:
          schema:
            type: object
            required: [case_id, signal, duplicate]
            properties: {case_id: {type: string}, signal: {type: string}, duplicate: {type: boolean}}
    Problem:
      description: The request is refused, or the node cannot serve it now.
      content:
        application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}
    Receipts:
      description: The case, or for a batch one result for each item. 200 when `wait` saw every case end.
      content:
        application/json:
          schema:
            oneOf:
              - $ref: "#/components/schemas/Receipt"
              - type: object
                required: [results]
                properties:
                  results:
                    type: array
                    items:
                      anyOf:
                        - $ref: "#/components/schemas/Receipt"
                        - {type: object, required: [error], properties: {error: {$ref: "#/components/schemas/Problem"}}}
    Case:
      description: The case.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Case"}}
    Cases:
      description: The cases. A page has a `next` until the last.
      content:
        application/json:
          schema:
            type: object
            required: [cases]
            properties:
              cases: {type: array, items: {$ref: "#/components/schemas/Case"}}
              next: *text_or_null
    Token:
      description: The token's record.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Token"}}
    Tokens:
      description: The tokens' records.
      content:
        application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Token"}}}

  schemas:
    Order:
      type: object
      description: An operator's request. `user` and `why` go into the audit log.
      properties: {user: *text_or_null, why: *text_or_null}
    Problem:
      type: object
      required: [status, code, detail]
      properties:
        title: {type: string}
        status: {type: integer}
        code: {type: string, description: A stable name for the cause.}
        detail: {type: string}
        field: {type: string, description: The part of the item that is wrong.}
        line: {type: integer, description: Where in the request's body the fault lies.}
    Case:
      type: object
      required: [case_id, plant_id, route, state, outcome, decision, reason, degraded, error]
      properties:
        case_id: *case_id
        plant_id: {type: string}
        route: {type: string}
        label: {type: string, description: The start of its idempotency key.}
        state: {enum: [queued, running, waiting, retry_wait, terminalizing, terminal, failed_infra, timed_out, cancelled]}
        outcome: {enum: [completed, stopped, failed, null]}
        decision: *text_or_null
        reason: *text_or_null
        summary: *text_or_null
        degraded: {type: array, items: {type: string}}
        error: {type: [object, "null"]}
        waiting: *text_or_null
        parked: {type: boolean}
        shadowed: {type: boolean}
        conflicts: {type: integer}
        run: {type: integer}
        correlation_id: {type: string}
        created_at: &moment {type: [string, "null"], format: date-time}
        finished_at: *moment
        body: {description: What the route ended with. Lists leave it out.}
        body_omitted: {type: boolean, description: "The reply had no room for the body, so ask for the case alone."}
    Receipt:
      $ref: "#/components/schemas/Case"
      required: [duplicate, conflict]
      properties:
        duplicate: {type: boolean, description: "The key was known, and this is the case that it made."}
        conflict: {type: boolean, description: "The key was used before with other content, so this item was not run."}
    Token:
      type: object
      required: [id, plants, scopes, state]
      properties:
        token: {type: string, description: Only in the reply that makes it.}
        id: {type: string}
        name: *text_or_null
        plants: {type: [array, "null"], items: {type: string}, description: Null for every plant.}
        scopes: *scopes
        state: {enum: [active, expired, revoked]}
        created_at: *moment
        expires_at: *moment
        revoked_at: *moment
