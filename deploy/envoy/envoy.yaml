# Verifies a JWT, asks the sidecar over a Unix socket, and forwards what it allows.
# Paths are relative to the folder that Envoy starts in. See docs/envoy.md.
static_resources:
  listeners:
    - name: gateway
      address:
        socket_address: {address: 127.0.0.1, port_value: 10000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                normalize_path: true
                merge_slashes: true
                route_config:
                  virtual_hosts:
                    - name: models
                      domains: ["*"]
                      routes:
                        # Only calls that run the model they name. A batch, say, names its models elsewhere.
                        - match:
                            safe_regex: {regex: "/v1/((chat/)?completions|embeddings|responses|messages|models)"}
                          route: &provider {cluster: provider, timeout: 600s, auto_host_rewrite: true}
                        # Bedrock's and Gemini's paths.
                        - match:
                            safe_regex: {regex: "/model/[^/]+/[a-z-]+|/v1beta/models/[^/]+"}
                          route: *provider
                      request_headers_to_add:
                        - header: {key: authorization, value: "Bearer %ENVIRONMENT(PROVIDER_API_KEY)%"}
                          append_action: OVERWRITE_IF_EXISTS_OR_ADD
                        - header: {key: x-api-key, value: "%ENVIRONMENT(PROVIDER_API_KEY)%"}
                          append_action: OVERWRITE_IF_EXISTS_OR_ADD
                http_filters:
                  - name: envoy.filters.http.jwt_authn
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
                      providers:
                        company:
                          issuer: https://login.example.com
                          audiences: [llm-gateway]
                          local_jwks: {filename: jwks.json}
                          # Where OpenAI's and Anthropic's clients put their API key.
                          from_headers:
                            - {name: authorization, value_prefix: "Bearer "}
                            - {name: x-api-key}
                          payload_in_metadata: claims
                      rules:
                        - match: {prefix: /}
                          requires: {provider_name: company}
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      transport_api_version: V3
                      grpc_service:
                        envoy_grpc: {cluster_name: pdp}
                        # A check may wait a second for the database; the default is 200 ms.
                        timeout: 2s
                      failure_mode_allow: false
                      status_on_error: {code: ServiceUnavailable}
                      metadata_context_namespaces: [envoy.filters.http.jwt_authn]
                      with_request_body:
                        # 30 MiB, which leaves room for the headers in the sidecar's 32 MiB.
                        max_request_bytes: 31457280
                        allow_partial_message: false
                        pack_as_bytes: true
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: pdp
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: pdp
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {pipe: {path: pdp.sock}}}
    - name: provider
      load_assignment:
        cluster_name: provider
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8000}}}
