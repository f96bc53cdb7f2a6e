version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENT_MESSAGE
    - COMMENT_RPC
    - COMMENT_SERVICE
breaking:
  use:
    - FILE
  # Only Tenon's own services speak this package, so its names may change while its numbers stay.
  ignore_only:
    MESSAGE_NO_DELETE: [proto/tenon/cluster]
    ENUM_VALUE_SAME_NAME: [proto/tenon/cluster]
    FIELD_SAME_NAME: [proto/tenon/cluster]
    FIELD_SAME_JSON_NAME: [proto/tenon/cluster]
    FIELD_SAME_TYPE: [proto/tenon/cluster]
