openapi: 3.1.0
info: {title: Flights, version: "1"}
servers:
  - url: https://air.example/api/{version}
    variables:
      version: {default: v1, enum: [v1, v2]}
paths:
  /bookings:
    get: {}
    post:
      parameters:
        - $ref: "#/components/parameters/Tags"
        - {name: notify, in: query, schema: {type: boolean}}
      requestBody:
        content:
          application/json: {}
          application/merge-patch+json: {}
      x-aacp:
        $ref: "#/components/x-confirmations/Booking"
  /bookings/search:
    post: {}
  /bookings/all:
    delete:
      x-aacp: {type: cancel_all}
  /bookings/{booking-id}:
    post:
      x-aacp: {type: change}
    delete:
      x-aacp:
        type: cancel
        reversible: true
        confirm-parameters:
          booking-id: {label: Booking}
          header:X-Account: {label: Account}
  /cards/{card}/close:
    $ref: "#/components/pathItems/Close"
  /export:
    get:
      x-aacp: {type: export}
components:
  parameters:
    Tags: {name: tag, in: query, schema: {anyOf: [{type: array}, {type: "null"}]}}
  pathItems:
    Close:
      post:
        x-aacp:
          type: close_card
          confirm-parameters:
            card: {label: Card, sensitive: true}
            no: {confirm: false}
  x-confirmations:
    Booking:
      type: flight_booking
      effect: financial
      confirm-parameters:
        flight: {label: Flight}
        passenger: {label: Passenger}
        price: {label: Total price, format: currency}
        card: {label: Card, sensitive: true}
        notify: {label: Send a notice}
        seat: {confirm: false}
