--
-- PostgreSQL database dump
--

\restrict KOrpavR4G3Pkaq7yNFhZ4oxZSm9rtea6Gtw9mHCN3L7eWzC1dDTvPhjRGaweQsy

-- Dumped from database version 16.14
-- Dumped by pg_dump version 16.14

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: pdp; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA pdp;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: alerts; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.alerts (
    id text NOT NULL,
    receiver text NOT NULL,
    body text NOT NULL,
    created_at timestamp with time zone NOT NULL,
    due_at timestamp with time zone NOT NULL,
    attempts integer NOT NULL,
    error text NOT NULL,
    delivered_at timestamp with time zone
);


--
-- Name: audit; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.audit (
    id bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    target text NOT NULL,
    before text NOT NULL,
    after text NOT NULL
);


--
-- Name: audit_id_seq; Type: SEQUENCE; Schema: pdp; Owner: -
--

ALTER TABLE pdp.audit ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME pdp.audit_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: counter_buckets; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.counter_buckets (
    scope text NOT NULL,
    dimension text NOT NULL,
    level double precision NOT NULL,
    updated_at timestamp with time zone NOT NULL
);


--
-- Name: counter_leases; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.counter_leases (
    scope text NOT NULL,
    dimension text NOT NULL,
    period text NOT NULL,
    boot_id text NOT NULL,
    held bigint NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    CONSTRAINT counter_leases_held CHECK ((held > 0))
);


--
-- Name: counter_totals; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.counter_totals (
    scope text NOT NULL,
    dimension text NOT NULL,
    period text NOT NULL,
    spent bigint NOT NULL,
    estimated bigint DEFAULT 0 NOT NULL,
    adjusted bigint DEFAULT 0 NOT NULL,
    limit_value bigint DEFAULT 0 NOT NULL,
    limit_blocks boolean DEFAULT false NOT NULL,
    definition text NOT NULL
);


--
-- Name: database_roles; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.database_roles (
    name text NOT NULL,
    kind text NOT NULL
);


--
-- Name: lease_holders; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.lease_holders (
    boot_id text NOT NULL,
    generation bigint NOT NULL,
    batch bigint NOT NULL,
    seen_at timestamp with time zone NOT NULL
);


--
-- Name: overrides; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.overrides (
    id bigint NOT NULL,
    team text,
    user_name text,
    group_name text NOT NULL,
    models text NOT NULL,
    unit text,
    window_name text,
    value bigint NOT NULL,
    ends_at timestamp with time zone NOT NULL,
    comment text NOT NULL,
    created_by text NOT NULL,
    created_at timestamp with time zone NOT NULL,
    CONSTRAINT overrides_limit_or_suspension CHECK ((((unit IS NULL) AND (window_name IS NULL) AND (value = 0)) OR ((unit IS NOT NULL) AND (window_name IS NOT NULL) AND (value > 0))))
);


--
-- Name: overrides_id_seq; Type: SEQUENCE; Schema: pdp; Owner: -
--

ALTER TABLE pdp.overrides ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME pdp.overrides_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: parked_charges; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.parked_charges (
    reference text NOT NULL,
    charge text NOT NULL,
    parked_at timestamp with time zone NOT NULL
);


--
-- Name: platform_settings; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.platform_settings (
    family text NOT NULL,
    document text NOT NULL
);


--
-- Name: projects; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.projects (
    id text NOT NULL,
    archived boolean NOT NULL,
    version integer NOT NULL,
    created_at timestamp with time zone NOT NULL,
    updated_at timestamp with time zone NOT NULL,
    CONSTRAINT projects_id CHECK (((length(id) >= 1) AND (length(id) <= 128))),
    CONSTRAINT projects_time_order CHECK ((updated_at >= created_at)),
    CONSTRAINT projects_version CHECK ((version > 0))
);


--
-- Name: rate_buckets; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.rate_buckets (
    team text NOT NULL,
    dimension text NOT NULL,
    level double precision NOT NULL,
    updated_at timestamp with time zone NOT NULL,
    CONSTRAINT rate_buckets_dimension CHECK ((dimension = ANY (ARRAY['rpm'::text, 'tpm'::text])))
);


--
-- Name: reading_clears; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.reading_clears (
    credential text NOT NULL,
    cleared_at timestamp with time zone NOT NULL
);


--
-- Name: readings; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.readings (
    credential text NOT NULL,
    window_name text NOT NULL,
    utilization double precision,
    rejected boolean NOT NULL,
    resets_at timestamp with time zone,
    observed_at timestamp with time zone NOT NULL,
    CONSTRAINT readings_utilization CHECK (((utilization >= (0)::double precision) AND (utilization <= (2)::double precision)))
);


--
-- Name: role_bindings; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.role_bindings (
    project text NOT NULL,
    subject_type text NOT NULL,
    subject_id text NOT NULL,
    version integer NOT NULL,
    role text,
    revoked boolean NOT NULL,
    mutation_id text NOT NULL,
    changed_by text NOT NULL,
    first_bound_at timestamp with time zone NOT NULL,
    created_at timestamp with time zone NOT NULL,
    CONSTRAINT role_bindings_mutation_id CHECK (((length(mutation_id) >= 1) AND (length(mutation_id) <= 64))),
    CONSTRAINT role_bindings_role CHECK ((role = ANY (ARRAY['viewer'::text, 'operator'::text, 'admin'::text, 'owner'::text]))),
    CONSTRAINT role_bindings_state CHECK (((revoked AND (role IS NULL)) OR ((NOT revoked) AND (role IS NOT NULL)))),
    CONSTRAINT role_bindings_subject_id CHECK (((length(subject_id) >= 1) AND (length(subject_id) <= 255))),
    CONSTRAINT role_bindings_subject_type CHECK ((subject_type = ANY (ARRAY['user'::text, 'api_app'::text, 'mcp_client'::text, 'agent'::text, 'system'::text, 'worker'::text]))),
    CONSTRAINT role_bindings_time_order CHECK ((created_at >= first_bound_at)),
    CONSTRAINT role_bindings_version CHECK ((version > 0))
);


--
-- Name: schema_migrations; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.schema_migrations (
    version integer NOT NULL,
    name text NOT NULL,
    checksum text NOT NULL,
    capabilities text NOT NULL,
    oldest_compatible integer NOT NULL,
    shape text NOT NULL,
    grants text NOT NULL,
    applied_at timestamp with time zone NOT NULL
);


--
-- Name: serving_active; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.serving_active (
    id integer NOT NULL,
    revision bigint,
    CONSTRAINT serving_active_one_row CHECK ((id = 1))
);


--
-- Name: serving_revisions; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.serving_revisions (
    revision bigint NOT NULL,
    overrides text NOT NULL,
    actor text NOT NULL,
    created_at timestamp with time zone NOT NULL,
    comment text NOT NULL,
    CONSTRAINT serving_revisions_positive CHECK ((revision > 0))
);


--
-- Name: sidecars; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.sidecars (
    boot_id text NOT NULL,
    host text NOT NULL,
    version text NOT NULL,
    snapshot text NOT NULL,
    policy_digest text NOT NULL,
    policies integer NOT NULL,
    timezone text NOT NULL,
    errors text NOT NULL,
    sends_alerts boolean NOT NULL,
    started_at timestamp with time zone NOT NULL,
    seen_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone NOT NULL
);


--
-- Name: spent_counters; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.spent_counters (
    counter text NOT NULL,
    noted_at timestamp with time zone NOT NULL
);


--
-- Name: teams; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.teams (
    name text NOT NULL,
    rpm bigint,
    tpm bigint,
    tokens_per_day bigint,
    quota_blocks boolean NOT NULL,
    budget_milli_usd bigint,
    budget_blocks boolean NOT NULL,
    suspended boolean NOT NULL,
    version bigint NOT NULL,
    CONSTRAINT teams_budget CHECK (((budget_milli_usd > 0) AND (budget_milli_usd <= '9223372036854775'::bigint))),
    CONSTRAINT teams_name CHECK (((length(name) >= 1) AND (length(name) <= 255))),
    CONSTRAINT teams_rpm CHECK ((rpm > 0)),
    CONSTRAINT teams_tokens_per_day CHECK ((tokens_per_day > 0)),
    CONSTRAINT teams_tpm CHECK ((tpm > 0)),
    CONSTRAINT teams_version CHECK ((version > 0))
);


--
-- Name: usage_adjustments; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.usage_adjustments (
    mutation_id text NOT NULL,
    request text NOT NULL,
    CONSTRAINT usage_adjustments_mutation_id CHECK (((length(mutation_id) >= 1) AND (length(mutation_id) <= 64)))
);


--
-- Name: usage_days; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.usage_days (
    day text NOT NULL,
    team text NOT NULL,
    model text NOT NULL,
    requests bigint NOT NULL,
    input_tokens bigint NOT NULL,
    cache_read_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    tokens bigint NOT NULL,
    micro_usd bigint NOT NULL,
    estimated_micro_usd bigint NOT NULL,
    estimated_tokens bigint NOT NULL
);


--
-- Name: usage_leases; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.usage_leases (
    team text NOT NULL,
    dimension text NOT NULL,
    period text NOT NULL,
    boot_id text NOT NULL,
    epoch bigint NOT NULL,
    sequence bigint NOT NULL,
    used bigint NOT NULL,
    held bigint NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    CONSTRAINT usage_leases_dimension CHECK ((dimension = ANY (ARRAY['budget'::text, 'tokensPerDay'::text]))),
    CONSTRAINT usage_leases_held CHECK ((held >= 0))
);


--
-- Name: usage_records; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.usage_records (
    day text NOT NULL,
    team text NOT NULL,
    user_name text NOT NULL,
    model text NOT NULL,
    requests bigint NOT NULL,
    input_tokens bigint NOT NULL,
    cache_read_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    tokens bigint NOT NULL,
    micro_usd bigint NOT NULL,
    estimated_micro_usd bigint NOT NULL,
    estimated_tokens bigint NOT NULL
);


--
-- Name: usage_totals; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.usage_totals (
    team text NOT NULL,
    dimension text NOT NULL,
    period text NOT NULL,
    spent bigint NOT NULL,
    estimated bigint DEFAULT 0 NOT NULL,
    adjusted bigint DEFAULT 0 NOT NULL,
    limit_value bigint DEFAULT 0 NOT NULL,
    limit_blocks boolean DEFAULT false NOT NULL,
    CONSTRAINT usage_totals_dimension CHECK ((dimension = ANY (ARRAY['budget'::text, 'tokensPerDay'::text])))
);


--
-- Data for Name: alerts; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.alerts (id, receiver, body, created_at, due_at, attempts, error, delivered_at) FROM stdin;
msg_0f26b1f1838239a5f8f3b5bf7e699ba3	HOOK	{"type": "limit.threshold_passed", "timestamp": "2026-12-25T12:00:00Z", "data": {"text": "The monthly budget of $2.50 for user 'lee' in team 'research' is 96% used: $2.40 in 2026-12. Calls are refused once it is spent. It resets on 2027-01-01.", "team": "research", "user": "lee", "group": "", "models": [], "unit": "micro_usd", "window": "month", "period": "2026-12", "threshold": 80, "limit": 2500000, "blocks": true, "used": 2400000, "estimated": 0, "source": "policy:research/each", "admin_contact": ""}}	2026-12-25 12:00:00+00	2026-12-25 12:00:05+00	1	it answered HTTP 503	\N
\.


--
-- Data for Name: audit; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.audit (id, at, actor, action, target, before, after) FROM stdin;
1	2026-12-25 12:00:00+00	system:bootstrap	override.add	team:research	null	{"comment": "launch", "id": 1, "sets": "monthly budget of $40.00 for user 'kim' in team 'research'", "until": "2027-01-24T12:00:00+00:00"}
2	2026-12-25 12:00:00+00	system:bootstrap	override.add	user:bot-7	null	{"comment": null, "id": 2, "sets": "suspension of user 'bot-7'", "until": "2027-01-24T12:00:00+00:00"}
3	2026-12-25 12:00:00+00	system:bootstrap	usage.adjust	team:research	{"day_tokens": 15105, "estimated_micro_usd": 162500, "forfeited_micro_usd": 0, "leased_micro_usd": 0, "month_micro_usd": 2577500, "team": "research"}	{"comment": "before adoption", "day_tokens": 15105, "estimated_micro_usd": 162500, "forfeited_micro_usd": 0, "leased_micro_usd": 0, "micro_usd": 5000000, "month_micro_usd": 7577500, "mutation_id": "90ad7c52-2563-4891-a21e-14d04f7236bc", "period": "2026-12", "release_forfeited": false, "team": "research"}
4	2026-12-25 12:00:00+00	system:bootstrap	config.apply	serving	{"overrides": {}, "revision": 0}	{"overrides": {"budget_warn_percent": 90}, "revision": 1}
\.


--
-- Data for Name: counter_buckets; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.counter_buckets (scope, dimension, level, updated_at) FROM stdin;
["research","lee","",[]]	requests/minute	595	2026-12-25 12:00:00+00
["research","kim","",[]]	requests/minute	586	2026-12-25 12:00:00+00
\.


--
-- Data for Name: counter_leases; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.counter_leases (scope, dimension, period, boot_id, held, expires_at) FROM stdin;
["research","kim","",[]]	micro_usd/month	2026-12	24b244c36348f5eb8017b8e2	872500	2026-12-25 12:00:30+00
["research",null,"",["large-1"]]	micro_usd/day	2026-12-25	24b244c36348f5eb8017b8e2	5672500	2026-12-25 12:00:30+00
["research",null,"",[]]	tokens/month	2026-12	24b244c36348f5eb8017b8e2	74410	2026-12-25 12:00:30+00
[null,null,"",[]]	micro_usd/month	2026-12	24b244c36348f5eb8017b8e2	16250000	2026-12-25 12:00:30+00
["research","kim","",[]]	requests/in_flight		24b244c36348f5eb8017b8e2	2	2026-12-25 12:00:30+00
\.


--
-- Data for Name: counter_totals; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.counter_totals (scope, dimension, period, spent, estimated, adjusted, limit_value, limit_blocks, definition) FROM stdin;
["research","lee","",[]]	micro_usd/month	2026-12	2400000	0	0	2500000	t	
["research","lee","",[]]	requests/in_flight		0	0	0	8	t	
[null,null,"contractors",[]]	micro_usd/week	2026-W52	700	0	0	30000000	f	
[null,null,"",[]]	micro_usd/month	2026-12	0	0	0	20000000000	t	
["research","kim","",[]]	micro_usd/month	2026-12	192500	162500	0	40000000	t	
["research",null,"",["large-1"]]	micro_usd/day	2026-12-25	2592500	162500	0	200000000	t	
["research",null,"",[]]	tokens/month	2026-12	16205	14000	0	9000000	t	
["research","kim","",[]]	requests/in_flight		0	0	0	8	t	
\.


--
-- Data for Name: database_roles; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.database_roles (name, kind) FROM stdin;
pdp_runtime	runtime
pdp_sidecar	sidecar
\.


--
-- Data for Name: lease_holders; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.lease_holders (boot_id, generation, batch, seen_at) FROM stdin;
24b244c36348f5eb8017b8e2	0	3	2026-12-25 12:00:00+00
\.


--
-- Data for Name: overrides; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.overrides (id, team, user_name, group_name, models, unit, window_name, value, ends_at, comment, created_by, created_at) FROM stdin;
1	research	kim		[]	micro_usd	month	40000000	2027-01-24 12:00:00+00	launch	system:bootstrap	2026-12-25 12:00:00+00
2	\N	bot-7		[]	\N	\N	0	2027-01-24 12:00:00+00		system:bootstrap	2026-12-25 12:00:00+00
\.


--
-- Data for Name: parked_charges; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.parked_charges (reference, charge, parked_at) FROM stdin;
resp_1	[["2026-12-25", "research", "kim", [], [["large-1", [[[5000000, 500000, 6250000, 25000000, 0]], []], false, false, false]], [[[["research", "kim", "", []], "micro_usd", "month"], "2026-12"], [[["research", null, "", []], "micro_usd", "month"], "2026-12"], [[[null, null, "", []], "micro_usd", "month"], "2026-12"], [[["research", null, "", ["large-1"]], "micro_usd", "day"], "2026-12-25"], [[["research", null, "", []], "tokens", "month"], "2026-12"], [[["research", null, "", []], "tokens", "day"], "2026-12-25"], [[["research", "kim", "", []], "requests", "in_flight"], ""]]], [[162500, 14000, 14000, 4000, ""]], [["large-1", [1, 0, 0, 0, 0, 14000, 162500, 162500, 14000, 14000]]]]	2026-12-25 12:00:00+00
\.


--
-- Data for Name: platform_settings; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.platform_settings (family, document) FROM stdin;
\.


--
-- Data for Name: projects; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.projects (id, archived, version, created_at, updated_at) FROM stdin;
default	f	1	2026-12-26 12:47:01.107453+00	2026-12-26 12:47:01.107453+00
\.


--
-- Data for Name: rate_buckets; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.rate_buckets (team, dimension, level, updated_at) FROM stdin;
\.


--
-- Data for Name: reading_clears; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.reading_clears (credential, cleared_at) FROM stdin;
\.


--
-- Data for Name: readings; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.readings (credential, window_name, utilization, rejected, resets_at, observed_at) FROM stdin;
\.


--
-- Data for Name: role_bindings; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.role_bindings (project, subject_type, subject_id, version, role, revoked, mutation_id, changed_by, first_bound_at, created_at) FROM stdin;
\.


--
-- Data for Name: schema_migrations; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.schema_migrations (version, name, checksum, capabilities, oldest_compatible, shape, grants, applied_at) FROM stdin;
1	state	3d25dd09fc581dcd592303e6d193a70b6a1b02a6e0e03bdab5d90eb58dbef5b3	["teams", "usage_caps", "readings", "audit"]	1	{"CHECK readings_utilization": "readings CHECK (((utilization >= (0)::double precision) AND (utilization <= (2)::double precision)))", "CHECK teams_budget": "teams CHECK (((budget_milli_usd > 0) AND (budget_milli_usd <= '9223372036854775'::bigint)))", "CHECK teams_name": "teams CHECK (((length(name) >= 1) AND (length(name) <= 255)))", "CHECK teams_rpm": "teams CHECK ((rpm > 0))", "CHECK teams_tokens_per_day": "teams CHECK ((tokens_per_day > 0))", "CHECK teams_tpm": "teams CHECK ((tpm > 0))", "CHECK teams_version": "teams CHECK ((version > 0))", "column audit.action": "text t ", "column audit.actor": "text t ", "column audit.after": "text t ", "column audit.at": "timestamp with time zone t ", "column audit.before": "text t ", "column audit.id": "bigint t a", "column audit.target": "text t ", "column database_roles.kind": "text t ", "column database_roles.name": "text t ", "column platform_settings.document": "text t ", "column platform_settings.family": "text t ", "column reading_clears.cleared_at": "timestamp with time zone t ", "column reading_clears.credential": "text t ", "column readings.credential": "text t ", "column readings.observed_at": "timestamp with time zone t ", "column readings.rejected": "boolean t ", "column readings.resets_at": "timestamp with time zone f ", "column readings.utilization": "double precision f ", "column readings.window_name": "text t ", "column schema_migrations.applied_at": "timestamp with time zone t ", "column schema_migrations.capabilities": "text t ", "column schema_migrations.checksum": "text t ", "column schema_migrations.grants": "text t ", "column schema_migrations.name": "text t ", "column schema_migrations.oldest_compatible": "integer t ", "column schema_migrations.shape": "text t ", "column schema_migrations.version": "integer t ", "column teams.budget_blocks": "boolean t ", "column teams.budget_milli_usd": "bigint f ", "column teams.name": "text t ", "column teams.quota_blocks": "boolean t ", "column teams.rpm": "bigint f ", "column teams.suspended": "boolean t ", "column teams.tokens_per_day": "bigint f ", "column teams.tpm": "bigint f ", "column teams.version": "bigint t ", "constraint audit_pkey": "audit PRIMARY KEY (id)", "constraint database_roles_pkey": "database_roles PRIMARY KEY (name)", "constraint platform_settings_pkey": "platform_settings PRIMARY KEY (family)", "constraint reading_clears_pkey": "reading_clears PRIMARY KEY (credential)", "constraint readings_pkey": "readings PRIMARY KEY (credential, window_name)", "constraint schema_migrations_pkey": "schema_migrations PRIMARY KEY (version)", "constraint teams_pkey": "teams PRIMARY KEY (name)", "index audit_by_actor": "CREATE INDEX audit_by_actor ON pdp.audit USING btree (actor, id) t", "index audit_by_target": "CREATE INDEX audit_by_target ON pdp.audit USING btree (target, id) t", "index audit_pkey": "CREATE UNIQUE INDEX audit_pkey ON pdp.audit USING btree (id) t", "index database_roles_pkey": "CREATE UNIQUE INDEX database_roles_pkey ON pdp.database_roles USING btree (name) t", "index platform_settings_pkey": "CREATE UNIQUE INDEX platform_settings_pkey ON pdp.platform_settings USING btree (family) t", "index reading_clears_pkey": "CREATE UNIQUE INDEX reading_clears_pkey ON pdp.reading_clears USING btree (credential) t", "index readings_pkey": "CREATE UNIQUE INDEX readings_pkey ON pdp.readings USING btree (credential, window_name) t", "index schema_migrations_pkey": "CREATE UNIQUE INDEX schema_migrations_pkey ON pdp.schema_migrations USING btree (version) t", "index teams_pkey": "CREATE UNIQUE INDEX teams_pkey ON pdp.teams USING btree (name) t", "table audit": "r p f f", "table database_roles": "r p f f", "table platform_settings": "r p f f", "table reading_clears": "r p f f", "table readings": "r p f f", "table schema_migrations": "r p f f", "table teams": "r p f f"}	{"audit": ["SELECT INSERT", ""], "database_roles": ["SELECT", "SELECT"], "platform_settings": ["SELECT INSERT UPDATE", "SELECT"], "reading_clears": ["SELECT INSERT UPDATE DELETE", "SELECT"], "readings": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "schema_migrations": ["SELECT", "SELECT"], "teams": ["SELECT INSERT UPDATE DELETE", "SELECT"]}	2026-12-26 12:47:01.122225+00
2	serving	929a2e91092225dba71faa6f5298848f49671a31dcf59a56cb7459ad8ffd64c2	["serving_configuration"]	1	{"CHECK readings_utilization": "readings CHECK (((utilization >= (0)::double precision) AND (utilization <= (2)::double precision)))", "CHECK serving_active_one_row": "serving_active CHECK ((id = 1))", "CHECK serving_revisions_positive": "serving_revisions CHECK ((revision > 0))", "CHECK teams_budget": "teams CHECK (((budget_milli_usd > 0) AND (budget_milli_usd <= '9223372036854775'::bigint)))", "CHECK teams_name": "teams CHECK (((length(name) >= 1) AND (length(name) <= 255)))", "CHECK teams_rpm": "teams CHECK ((rpm > 0))", "CHECK teams_tokens_per_day": "teams CHECK ((tokens_per_day > 0))", "CHECK teams_tpm": "teams CHECK ((tpm > 0))", "CHECK teams_version": "teams CHECK ((version > 0))", "column audit.action": "text t ", "column audit.actor": "text t ", "column audit.after": "text t ", "column audit.at": "timestamp with time zone t ", "column audit.before": "text t ", "column audit.id": "bigint t a", "column audit.target": "text t ", "column database_roles.kind": "text t ", "column database_roles.name": "text t ", "column platform_settings.document": "text t ", "column platform_settings.family": "text t ", "column reading_clears.cleared_at": "timestamp with time zone t ", "column reading_clears.credential": "text t ", "column readings.credential": "text t ", "column readings.observed_at": "timestamp with time zone t ", "column readings.rejected": "boolean t ", "column readings.resets_at": "timestamp with time zone f ", "column readings.utilization": "double precision f ", "column readings.window_name": "text t ", "column schema_migrations.applied_at": "timestamp with time zone t ", "column schema_migrations.capabilities": "text t ", "column schema_migrations.checksum": "text t ", "column schema_migrations.grants": "text t ", "column schema_migrations.name": "text t ", "column schema_migrations.oldest_compatible": "integer t ", "column schema_migrations.shape": "text t ", "column schema_migrations.version": "integer t ", "column serving_active.id": "integer t ", "column serving_active.revision": "bigint f ", "column serving_revisions.actor": "text t ", "column serving_revisions.comment": "text t ", "column serving_revisions.created_at": "timestamp with time zone t ", "column serving_revisions.overrides": "text t ", "column serving_revisions.revision": "bigint t ", "column teams.budget_blocks": "boolean t ", "column teams.budget_milli_usd": "bigint f ", "column teams.name": "text t ", "column teams.quota_blocks": "boolean t ", "column teams.rpm": "bigint f ", "column teams.suspended": "boolean t ", "column teams.tokens_per_day": "bigint f ", "column teams.tpm": "bigint f ", "column teams.version": "bigint t ", "constraint audit_pkey": "audit PRIMARY KEY (id)", "constraint database_roles_pkey": "database_roles PRIMARY KEY (name)", "constraint platform_settings_pkey": "platform_settings PRIMARY KEY (family)", "constraint reading_clears_pkey": "reading_clears PRIMARY KEY (credential)", "constraint readings_pkey": "readings PRIMARY KEY (credential, window_name)", "constraint schema_migrations_pkey": "schema_migrations PRIMARY KEY (version)", "constraint serving_active_pkey": "serving_active PRIMARY KEY (id)", "constraint serving_revisions_pkey": "serving_revisions PRIMARY KEY (revision)", "constraint teams_pkey": "teams PRIMARY KEY (name)", "foreign key serving_active_revision": "serving_active FOREIGN KEY (revision) REFERENCES serving_revisions(revision)", "index audit_by_actor": "CREATE INDEX audit_by_actor ON pdp.audit USING btree (actor, id) t", "index audit_by_target": "CREATE INDEX audit_by_target ON pdp.audit USING btree (target, id) t", "index audit_pkey": "CREATE UNIQUE INDEX audit_pkey ON pdp.audit USING btree (id) t", "index database_roles_pkey": "CREATE UNIQUE INDEX database_roles_pkey ON pdp.database_roles USING btree (name) t", "index platform_settings_pkey": "CREATE UNIQUE INDEX platform_settings_pkey ON pdp.platform_settings USING btree (family) t", "index reading_clears_pkey": "CREATE UNIQUE INDEX reading_clears_pkey ON pdp.reading_clears USING btree (credential) t", "index readings_pkey": "CREATE UNIQUE INDEX readings_pkey ON pdp.readings USING btree (credential, window_name) t", "index schema_migrations_pkey": "CREATE UNIQUE INDEX schema_migrations_pkey ON pdp.schema_migrations USING btree (version) t", "index serving_active_pkey": "CREATE UNIQUE INDEX serving_active_pkey ON pdp.serving_active USING btree (id) t", "index serving_revisions_pkey": "CREATE UNIQUE INDEX serving_revisions_pkey ON pdp.serving_revisions USING btree (revision) t", "index teams_pkey": "CREATE UNIQUE INDEX teams_pkey ON pdp.teams USING btree (name) t", "table audit": "r p f f", "table database_roles": "r p f f", "table platform_settings": "r p f f", "table reading_clears": "r p f f", "table readings": "r p f f", "table schema_migrations": "r p f f", "table serving_active": "r p f f", "table serving_revisions": "r p f f", "table teams": "r p f f"}	{"audit": ["SELECT INSERT", ""], "database_roles": ["SELECT", "SELECT"], "platform_settings": ["SELECT INSERT UPDATE", "SELECT"], "reading_clears": ["SELECT INSERT UPDATE DELETE", "SELECT"], "readings": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "schema_migrations": ["SELECT", "SELECT"], "serving_active": ["SELECT UPDATE", "SELECT"], "serving_revisions": ["SELECT INSERT", "SELECT"], "teams": ["SELECT INSERT UPDATE DELETE", "SELECT"]}	2026-12-26 12:47:01.122225+00
3	projects	c89014edd0946f8bb72c4c744597a574c0eaa9a72256f3e9dac8f98a7d76e33f	["project_roles"]	1	{"CHECK projects_id": "projects CHECK (((length(id) >= 1) AND (length(id) <= 128)))", "CHECK projects_time_order": "projects CHECK ((updated_at >= created_at))", "CHECK projects_version": "projects CHECK ((version > 0))", "CHECK readings_utilization": "readings CHECK (((utilization >= (0)::double precision) AND (utilization <= (2)::double precision)))", "CHECK role_bindings_mutation_id": "role_bindings CHECK (((length(mutation_id) >= 1) AND (length(mutation_id) <= 64)))", "CHECK role_bindings_role": "role_bindings CHECK ((role = ANY (ARRAY['viewer'::text, 'operator'::text, 'admin'::text, 'owner'::text])))", "CHECK role_bindings_state": "role_bindings CHECK (((revoked AND (role IS NULL)) OR ((NOT revoked) AND (role IS NOT NULL))))", "CHECK role_bindings_subject_id": "role_bindings CHECK (((length(subject_id) >= 1) AND (length(subject_id) <= 255)))", "CHECK role_bindings_subject_type": "role_bindings CHECK ((subject_type = ANY (ARRAY['user'::text, 'api_app'::text, 'mcp_client'::text, 'agent'::text, 'system'::text, 'worker'::text])))", "CHECK role_bindings_time_order": "role_bindings CHECK ((created_at >= first_bound_at))", "CHECK role_bindings_version": "role_bindings CHECK ((version > 0))", "CHECK serving_active_one_row": "serving_active CHECK ((id = 1))", "CHECK serving_revisions_positive": "serving_revisions CHECK ((revision > 0))", "CHECK teams_budget": "teams CHECK (((budget_milli_usd > 0) AND (budget_milli_usd <= '9223372036854775'::bigint)))", "CHECK teams_name": "teams CHECK (((length(name) >= 1) AND (length(name) <= 255)))", "CHECK teams_rpm": "teams CHECK ((rpm > 0))", "CHECK teams_tokens_per_day": "teams CHECK ((tokens_per_day > 0))", "CHECK teams_tpm": "teams CHECK ((tpm > 0))", "CHECK teams_version": "teams CHECK ((version > 0))", "column audit.action": "text t ", "column audit.actor": "text t ", "column audit.after": "text t ", "column audit.at": "timestamp with time zone t ", "column audit.before": "text t ", "column audit.id": "bigint t a", "column audit.target": "text t ", "column database_roles.kind": "text t ", "column database_roles.name": "text t ", "column platform_settings.document": "text t ", "column platform_settings.family": "text t ", "column projects.archived": "boolean t ", "column projects.created_at": "timestamp with time zone t ", "column projects.id": "text t ", "column projects.updated_at": "timestamp with time zone t ", "column projects.version": "integer t ", "column reading_clears.cleared_at": "timestamp with time zone t ", "column reading_clears.credential": "text t ", "column readings.credential": "text t ", "column readings.observed_at": "timestamp with time zone t ", "column readings.rejected": "boolean t ", "column readings.resets_at": "timestamp with time zone f ", "column readings.utilization": "double precision f ", "column readings.window_name": "text t ", "column role_bindings.changed_by": "text t ", "column role_bindings.created_at": "timestamp with time zone t ", "column role_bindings.first_bound_at": "timestamp with time zone t ", "column role_bindings.mutation_id": "text t ", "column role_bindings.project": "text t ", "column role_bindings.revoked": "boolean t ", "column role_bindings.role": "text f ", "column role_bindings.subject_id": "text t ", "column role_bindings.subject_type": "text t ", "column role_bindings.version": "integer t ", "column schema_migrations.applied_at": "timestamp with time zone t ", "column schema_migrations.capabilities": "text t ", "column schema_migrations.checksum": "text t ", "column schema_migrations.grants": "text t ", "column schema_migrations.name": "text t ", "column schema_migrations.oldest_compatible": "integer t ", "column schema_migrations.shape": "text t ", "column schema_migrations.version": "integer t ", "column serving_active.id": "integer t ", "column serving_active.revision": "bigint f ", "column serving_revisions.actor": "text t ", "column serving_revisions.comment": "text t ", "column serving_revisions.created_at": "timestamp with time zone t ", "column serving_revisions.overrides": "text t ", "column serving_revisions.revision": "bigint t ", "column teams.budget_blocks": "boolean t ", "column teams.budget_milli_usd": "bigint f ", "column teams.name": "text t ", "column teams.quota_blocks": "boolean t ", "column teams.rpm": "bigint f ", "column teams.suspended": "boolean t ", "column teams.tokens_per_day": "bigint f ", "column teams.tpm": "bigint f ", "column teams.version": "bigint t ", "constraint audit_pkey": "audit PRIMARY KEY (id)", "constraint database_roles_pkey": "database_roles PRIMARY KEY (name)", "constraint platform_settings_pkey": "platform_settings PRIMARY KEY (family)", "constraint projects_pkey": "projects PRIMARY KEY (id)", "constraint reading_clears_pkey": "reading_clears PRIMARY KEY (credential)", "constraint readings_pkey": "readings PRIMARY KEY (credential, window_name)", "constraint role_bindings_pkey": "role_bindings PRIMARY KEY (project, subject_type, subject_id, version)", "constraint schema_migrations_pkey": "schema_migrations PRIMARY KEY (version)", "constraint serving_active_pkey": "serving_active PRIMARY KEY (id)", "constraint serving_revisions_pkey": "serving_revisions PRIMARY KEY (revision)", "constraint teams_pkey": "teams PRIMARY KEY (name)", "foreign key role_bindings_project": "role_bindings FOREIGN KEY (project) REFERENCES projects(id)", "foreign key serving_active_revision": "serving_active FOREIGN KEY (revision) REFERENCES serving_revisions(revision)", "index audit_by_actor": "CREATE INDEX audit_by_actor ON pdp.audit USING btree (actor, id) t", "index audit_by_target": "CREATE INDEX audit_by_target ON pdp.audit USING btree (target, id) t", "index audit_pkey": "CREATE UNIQUE INDEX audit_pkey ON pdp.audit USING btree (id) t", "index database_roles_pkey": "CREATE UNIQUE INDEX database_roles_pkey ON pdp.database_roles USING btree (name) t", "index platform_settings_pkey": "CREATE UNIQUE INDEX platform_settings_pkey ON pdp.platform_settings USING btree (family) t", "index projects_pkey": "CREATE UNIQUE INDEX projects_pkey ON pdp.projects USING btree (id) t", "index reading_clears_pkey": "CREATE UNIQUE INDEX reading_clears_pkey ON pdp.reading_clears USING btree (credential) t", "index readings_pkey": "CREATE UNIQUE INDEX readings_pkey ON pdp.readings USING btree (credential, window_name) t", "index role_bindings_by_mutation": "CREATE UNIQUE INDEX role_bindings_by_mutation ON pdp.role_bindings USING btree (project, mutation_id) t", "index role_bindings_pkey": "CREATE UNIQUE INDEX role_bindings_pkey ON pdp.role_bindings USING btree (project, subject_type, subject_id, version) t", "index schema_migrations_pkey": "CREATE UNIQUE INDEX schema_migrations_pkey ON pdp.schema_migrations USING btree (version) t", "index serving_active_pkey": "CREATE UNIQUE INDEX serving_active_pkey ON pdp.serving_active USING btree (id) t", "index serving_revisions_pkey": "CREATE UNIQUE INDEX serving_revisions_pkey ON pdp.serving_revisions USING btree (revision) t", "index teams_pkey": "CREATE UNIQUE INDEX teams_pkey ON pdp.teams USING btree (name) t", "table audit": "r p f f", "table database_roles": "r p f f", "table platform_settings": "r p f f", "table projects": "r p f f", "table reading_clears": "r p f f", "table readings": "r p f f", "table role_bindings": "r p f f", "table schema_migrations": "r p f f", "table serving_active": "r p f f", "table serving_revisions": "r p f f", "table teams": "r p f f"}	{"audit": ["SELECT INSERT", ""], "database_roles": ["SELECT", "SELECT"], "platform_settings": ["SELECT INSERT UPDATE", "SELECT"], "projects": ["SELECT INSERT UPDATE", "SELECT"], "reading_clears": ["SELECT INSERT UPDATE DELETE", "SELECT"], "readings": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "role_bindings": ["SELECT INSERT", "SELECT"], "schema_migrations": ["SELECT", "SELECT"], "serving_active": ["SELECT UPDATE", "SELECT"], "serving_revisions": ["SELECT INSERT", "SELECT"], "teams": ["SELECT INSERT UPDATE DELETE", "SELECT"]}	2026-12-26 12:47:01.122225+00
4	metering	75dfb702a21f41901a5f660b1f4041e23bf2caee4cf5707a485ca4e4b71e01a0	["metering"]	1	{"CHECK projects_id": "projects CHECK (((length(id) >= 1) AND (length(id) <= 128)))", "CHECK projects_time_order": "projects CHECK ((updated_at >= created_at))", "CHECK projects_version": "projects CHECK ((version > 0))", "CHECK rate_buckets_dimension": "rate_buckets CHECK ((dimension = ANY (ARRAY['rpm'::text, 'tpm'::text])))", "CHECK readings_utilization": "readings CHECK (((utilization >= (0)::double precision) AND (utilization <= (2)::double precision)))", "CHECK role_bindings_mutation_id": "role_bindings CHECK (((length(mutation_id) >= 1) AND (length(mutation_id) <= 64)))", "CHECK role_bindings_role": "role_bindings CHECK ((role = ANY (ARRAY['viewer'::text, 'operator'::text, 'admin'::text, 'owner'::text])))", "CHECK role_bindings_state": "role_bindings CHECK (((revoked AND (role IS NULL)) OR ((NOT revoked) AND (role IS NOT NULL))))", "CHECK role_bindings_subject_id": "role_bindings CHECK (((length(subject_id) >= 1) AND (length(subject_id) <= 255)))", "CHECK role_bindings_subject_type": "role_bindings CHECK ((subject_type = ANY (ARRAY['user'::text, 'api_app'::text, 'mcp_client'::text, 'agent'::text, 'system'::text, 'worker'::text])))", "CHECK role_bindings_time_order": "role_bindings CHECK ((created_at >= first_bound_at))", "CHECK role_bindings_version": "role_bindings CHECK ((version > 0))", "CHECK serving_active_one_row": "serving_active CHECK ((id = 1))", "CHECK serving_revisions_positive": "serving_revisions CHECK ((revision > 0))", "CHECK teams_budget": "teams CHECK (((budget_milli_usd > 0) AND (budget_milli_usd <= '9223372036854775'::bigint)))", "CHECK teams_name": "teams CHECK (((length(name) >= 1) AND (length(name) <= 255)))", "CHECK teams_rpm": "teams CHECK ((rpm > 0))", "CHECK teams_tokens_per_day": "teams CHECK ((tokens_per_day > 0))", "CHECK teams_tpm": "teams CHECK ((tpm > 0))", "CHECK teams_version": "teams CHECK ((version > 0))", "CHECK usage_adjustments_mutation_id": "usage_adjustments CHECK (((length(mutation_id) >= 1) AND (length(mutation_id) <= 64)))", "CHECK usage_leases_dimension": "usage_leases CHECK ((dimension = ANY (ARRAY['budget'::text, 'tokensPerDay'::text])))", "CHECK usage_leases_held": "usage_leases CHECK ((held >= 0))", "CHECK usage_totals_dimension": "usage_totals CHECK ((dimension = ANY (ARRAY['budget'::text, 'tokensPerDay'::text])))", "column audit.action": "text t ", "column audit.actor": "text t ", "column audit.after": "text t ", "column audit.at": "timestamp with time zone t ", "column audit.before": "text t ", "column audit.id": "bigint t a", "column audit.target": "text t ", "column database_roles.kind": "text t ", "column database_roles.name": "text t ", "column platform_settings.document": "text t ", "column platform_settings.family": "text t ", "column projects.archived": "boolean t ", "column projects.created_at": "timestamp with time zone t ", "column projects.id": "text t ", "column projects.updated_at": "timestamp with time zone t ", "column projects.version": "integer t ", "column rate_buckets.dimension": "text t ", "column rate_buckets.level": "double precision t ", "column rate_buckets.team": "text t ", "column rate_buckets.updated_at": "timestamp with time zone t ", "column reading_clears.cleared_at": "timestamp with time zone t ", "column reading_clears.credential": "text t ", "column readings.credential": "text t ", "column readings.observed_at": "timestamp with time zone t ", "column readings.rejected": "boolean t ", "column readings.resets_at": "timestamp with time zone f ", "column readings.utilization": "double precision f ", "column readings.window_name": "text t ", "column role_bindings.changed_by": "text t ", "column role_bindings.created_at": "timestamp with time zone t ", "column role_bindings.first_bound_at": "timestamp with time zone t ", "column role_bindings.mutation_id": "text t ", "column role_bindings.project": "text t ", "column role_bindings.revoked": "boolean t ", "column role_bindings.role": "text f ", "column role_bindings.subject_id": "text t ", "column role_bindings.subject_type": "text t ", "column role_bindings.version": "integer t ", "column schema_migrations.applied_at": "timestamp with time zone t ", "column schema_migrations.capabilities": "text t ", "column schema_migrations.checksum": "text t ", "column schema_migrations.grants": "text t ", "column schema_migrations.name": "text t ", "column schema_migrations.oldest_compatible": "integer t ", "column schema_migrations.shape": "text t ", "column schema_migrations.version": "integer t ", "column serving_active.id": "integer t ", "column serving_active.revision": "bigint f ", "column serving_revisions.actor": "text t ", "column serving_revisions.comment": "text t ", "column serving_revisions.created_at": "timestamp with time zone t ", "column serving_revisions.overrides": "text t ", "column serving_revisions.revision": "bigint t ", "column teams.budget_blocks": "boolean t ", "column teams.budget_milli_usd": "bigint f ", "column teams.name": "text t ", "column teams.quota_blocks": "boolean t ", "column teams.rpm": "bigint f ", "column teams.suspended": "boolean t ", "column teams.tokens_per_day": "bigint f ", "column teams.tpm": "bigint f ", "column teams.version": "bigint t ", "column usage_adjustments.mutation_id": "text t ", "column usage_adjustments.request": "text t ", "column usage_leases.boot_id": "text t ", "column usage_leases.dimension": "text t ", "column usage_leases.epoch": "bigint t ", "column usage_leases.expires_at": "timestamp with time zone t ", "column usage_leases.held": "bigint t ", "column usage_leases.period": "text t ", "column usage_leases.sequence": "bigint t ", "column usage_leases.team": "text t ", "column usage_leases.used": "bigint t ", "column usage_totals.dimension": "text t ", "column usage_totals.period": "text t ", "column usage_totals.spent": "bigint t ", "column usage_totals.team": "text t ", "constraint audit_pkey": "audit PRIMARY KEY (id)", "constraint database_roles_pkey": "database_roles PRIMARY KEY (name)", "constraint platform_settings_pkey": "platform_settings PRIMARY KEY (family)", "constraint projects_pkey": "projects PRIMARY KEY (id)", "constraint rate_buckets_pkey": "rate_buckets PRIMARY KEY (team, dimension)", "constraint reading_clears_pkey": "reading_clears PRIMARY KEY (credential)", "constraint readings_pkey": "readings PRIMARY KEY (credential, window_name)", "constraint role_bindings_pkey": "role_bindings PRIMARY KEY (project, subject_type, subject_id, version)", "constraint schema_migrations_pkey": "schema_migrations PRIMARY KEY (version)", "constraint serving_active_pkey": "serving_active PRIMARY KEY (id)", "constraint serving_revisions_pkey": "serving_revisions PRIMARY KEY (revision)", "constraint teams_pkey": "teams PRIMARY KEY (name)", "constraint usage_adjustments_pkey": "usage_adjustments PRIMARY KEY (mutation_id)", "constraint usage_leases_pkey": "usage_leases PRIMARY KEY (period, team, dimension, boot_id)", "constraint usage_totals_pkey": "usage_totals PRIMARY KEY (period, team, dimension)", "foreign key role_bindings_project": "role_bindings FOREIGN KEY (project) REFERENCES projects(id)", "foreign key serving_active_revision": "serving_active FOREIGN KEY (revision) REFERENCES serving_revisions(revision)", "index audit_by_actor": "CREATE INDEX audit_by_actor ON pdp.audit USING btree (actor, id) t", "index audit_by_target": "CREATE INDEX audit_by_target ON pdp.audit USING btree (target, id) t", "index audit_pkey": "CREATE UNIQUE INDEX audit_pkey ON pdp.audit USING btree (id) t", "index database_roles_pkey": "CREATE UNIQUE INDEX database_roles_pkey ON pdp.database_roles USING btree (name) t", "index platform_settings_pkey": "CREATE UNIQUE INDEX platform_settings_pkey ON pdp.platform_settings USING btree (family) t", "index projects_pkey": "CREATE UNIQUE INDEX projects_pkey ON pdp.projects USING btree (id) t", "index rate_buckets_pkey": "CREATE UNIQUE INDEX rate_buckets_pkey ON pdp.rate_buckets USING btree (team, dimension) t", "index reading_clears_pkey": "CREATE UNIQUE INDEX reading_clears_pkey ON pdp.reading_clears USING btree (credential) t", "index readings_pkey": "CREATE UNIQUE INDEX readings_pkey ON pdp.readings USING btree (credential, window_name) t", "index role_bindings_by_mutation": "CREATE UNIQUE INDEX role_bindings_by_mutation ON pdp.role_bindings USING btree (project, mutation_id) t", "index role_bindings_pkey": "CREATE UNIQUE INDEX role_bindings_pkey ON pdp.role_bindings USING btree (project, subject_type, subject_id, version) t", "index schema_migrations_pkey": "CREATE UNIQUE INDEX schema_migrations_pkey ON pdp.schema_migrations USING btree (version) t", "index serving_active_pkey": "CREATE UNIQUE INDEX serving_active_pkey ON pdp.serving_active USING btree (id) t", "index serving_revisions_pkey": "CREATE UNIQUE INDEX serving_revisions_pkey ON pdp.serving_revisions USING btree (revision) t", "index teams_pkey": "CREATE UNIQUE INDEX teams_pkey ON pdp.teams USING btree (name) t", "index usage_adjustments_pkey": "CREATE UNIQUE INDEX usage_adjustments_pkey ON pdp.usage_adjustments USING btree (mutation_id) t", "index usage_leases_pkey": "CREATE UNIQUE INDEX usage_leases_pkey ON pdp.usage_leases USING btree (period, team, dimension, boot_id) t", "index usage_totals_pkey": "CREATE UNIQUE INDEX usage_totals_pkey ON pdp.usage_totals USING btree (period, team, dimension) t", "table audit": "r p f f", "table database_roles": "r p f f", "table platform_settings": "r p f f", "table projects": "r p f f", "table rate_buckets": "r p f f", "table reading_clears": "r p f f", "table readings": "r p f f", "table role_bindings": "r p f f", "table schema_migrations": "r p f f", "table serving_active": "r p f f", "table serving_revisions": "r p f f", "table teams": "r p f f", "table usage_adjustments": "r p f f", "table usage_leases": "r p f f", "table usage_totals": "r p f f"}	{"audit": ["SELECT INSERT", ""], "database_roles": ["SELECT", "SELECT"], "platform_settings": ["SELECT INSERT UPDATE", "SELECT"], "projects": ["SELECT INSERT UPDATE", "SELECT"], "rate_buckets": ["SELECT INSERT UPDATE", "SELECT INSERT UPDATE"], "reading_clears": ["SELECT INSERT UPDATE DELETE", "SELECT"], "readings": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "role_bindings": ["SELECT INSERT", "SELECT"], "schema_migrations": ["SELECT", "SELECT"], "serving_active": ["SELECT UPDATE", "SELECT"], "serving_revisions": ["SELECT INSERT", "SELECT"], "teams": ["SELECT INSERT UPDATE DELETE", "SELECT"], "usage_adjustments": ["SELECT INSERT", ""], "usage_leases": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "usage_totals": ["SELECT INSERT UPDATE", "SELECT INSERT UPDATE"]}	2026-12-26 12:47:01.122225+00
5	counters	682459f30b046726123918f64dd63e9938ea78d42f494f8665a8f89d6c095ad5	["counters", "usage records"]	1	{"CHECK counter_leases_held": "counter_leases CHECK ((held > 0))", "CHECK projects_id": "projects CHECK (((length(id) >= 1) AND (length(id) <= 128)))", "CHECK projects_time_order": "projects CHECK ((updated_at >= created_at))", "CHECK projects_version": "projects CHECK ((version > 0))", "CHECK rate_buckets_dimension": "rate_buckets CHECK ((dimension = ANY (ARRAY['rpm'::text, 'tpm'::text])))", "CHECK readings_utilization": "readings CHECK (((utilization >= (0)::double precision) AND (utilization <= (2)::double precision)))", "CHECK role_bindings_mutation_id": "role_bindings CHECK (((length(mutation_id) >= 1) AND (length(mutation_id) <= 64)))", "CHECK role_bindings_role": "role_bindings CHECK ((role = ANY (ARRAY['viewer'::text, 'operator'::text, 'admin'::text, 'owner'::text])))", "CHECK role_bindings_state": "role_bindings CHECK (((revoked AND (role IS NULL)) OR ((NOT revoked) AND (role IS NOT NULL))))", "CHECK role_bindings_subject_id": "role_bindings CHECK (((length(subject_id) >= 1) AND (length(subject_id) <= 255)))", "CHECK role_bindings_subject_type": "role_bindings CHECK ((subject_type = ANY (ARRAY['user'::text, 'api_app'::text, 'mcp_client'::text, 'agent'::text, 'system'::text, 'worker'::text])))", "CHECK role_bindings_time_order": "role_bindings CHECK ((created_at >= first_bound_at))", "CHECK role_bindings_version": "role_bindings CHECK ((version > 0))", "CHECK serving_active_one_row": "serving_active CHECK ((id = 1))", "CHECK serving_revisions_positive": "serving_revisions CHECK ((revision > 0))", "CHECK teams_budget": "teams CHECK (((budget_milli_usd > 0) AND (budget_milli_usd <= '9223372036854775'::bigint)))", "CHECK teams_name": "teams CHECK (((length(name) >= 1) AND (length(name) <= 255)))", "CHECK teams_rpm": "teams CHECK ((rpm > 0))", "CHECK teams_tokens_per_day": "teams CHECK ((tokens_per_day > 0))", "CHECK teams_tpm": "teams CHECK ((tpm > 0))", "CHECK teams_version": "teams CHECK ((version > 0))", "CHECK usage_adjustments_mutation_id": "usage_adjustments CHECK (((length(mutation_id) >= 1) AND (length(mutation_id) <= 64)))", "CHECK usage_leases_dimension": "usage_leases CHECK ((dimension = ANY (ARRAY['budget'::text, 'tokensPerDay'::text])))", "CHECK usage_leases_held": "usage_leases CHECK ((held >= 0))", "CHECK usage_totals_dimension": "usage_totals CHECK ((dimension = ANY (ARRAY['budget'::text, 'tokensPerDay'::text])))", "column audit.action": "text t ", "column audit.actor": "text t ", "column audit.after": "text t ", "column audit.at": "timestamp with time zone t ", "column audit.before": "text t ", "column audit.id": "bigint t a", "column audit.target": "text t ", "column counter_buckets.dimension": "text t ", "column counter_buckets.level": "double precision t ", "column counter_buckets.scope": "text t ", "column counter_buckets.updated_at": "timestamp with time zone t ", "column counter_leases.boot_id": "text t ", "column counter_leases.dimension": "text t ", "column counter_leases.expires_at": "timestamp with time zone t ", "column counter_leases.held": "bigint t ", "column counter_leases.period": "text t ", "column counter_leases.scope": "text t ", "column counter_totals.adjusted": "bigint t  0", "column counter_totals.definition": "text t ", "column counter_totals.dimension": "text t ", "column counter_totals.estimated": "bigint t  0", "column counter_totals.limit_blocks": "boolean t  false", "column counter_totals.limit_value": "bigint t  0", "column counter_totals.period": "text t ", "column counter_totals.scope": "text t ", "column counter_totals.spent": "bigint t ", "column database_roles.kind": "text t ", "column database_roles.name": "text t ", "column lease_holders.batch": "bigint t ", "column lease_holders.boot_id": "text t ", "column lease_holders.generation": "bigint t ", "column lease_holders.seen_at": "timestamp with time zone t ", "column parked_charges.charge": "text t ", "column parked_charges.parked_at": "timestamp with time zone t ", "column parked_charges.reference": "text t ", "column platform_settings.document": "text t ", "column platform_settings.family": "text t ", "column projects.archived": "boolean t ", "column projects.created_at": "timestamp with time zone t ", "column projects.id": "text t ", "column projects.updated_at": "timestamp with time zone t ", "column projects.version": "integer t ", "column rate_buckets.dimension": "text t ", "column rate_buckets.level": "double precision t ", "column rate_buckets.team": "text t ", "column rate_buckets.updated_at": "timestamp with time zone t ", "column reading_clears.cleared_at": "timestamp with time zone t ", "column reading_clears.credential": "text t ", "column readings.credential": "text t ", "column readings.observed_at": "timestamp with time zone t ", "column readings.rejected": "boolean t ", "column readings.resets_at": "timestamp with time zone f ", "column readings.utilization": "double precision f ", "column readings.window_name": "text t ", "column role_bindings.changed_by": "text t ", "column role_bindings.created_at": "timestamp with time zone t ", "column role_bindings.first_bound_at": "timestamp with time zone t ", "column role_bindings.mutation_id": "text t ", "column role_bindings.project": "text t ", "column role_bindings.revoked": "boolean t ", "column role_bindings.role": "text f ", "column role_bindings.subject_id": "text t ", "column role_bindings.subject_type": "text t ", "column role_bindings.version": "integer t ", "column schema_migrations.applied_at": "timestamp with time zone t ", "column schema_migrations.capabilities": "text t ", "column schema_migrations.checksum": "text t ", "column schema_migrations.grants": "text t ", "column schema_migrations.name": "text t ", "column schema_migrations.oldest_compatible": "integer t ", "column schema_migrations.shape": "text t ", "column schema_migrations.version": "integer t ", "column serving_active.id": "integer t ", "column serving_active.revision": "bigint f ", "column serving_revisions.actor": "text t ", "column serving_revisions.comment": "text t ", "column serving_revisions.created_at": "timestamp with time zone t ", "column serving_revisions.overrides": "text t ", "column serving_revisions.revision": "bigint t ", "column teams.budget_blocks": "boolean t ", "column teams.budget_milli_usd": "bigint f ", "column teams.name": "text t ", "column teams.quota_blocks": "boolean t ", "column teams.rpm": "bigint f ", "column teams.suspended": "boolean t ", "column teams.tokens_per_day": "bigint f ", "column teams.tpm": "bigint f ", "column teams.version": "bigint t ", "column usage_adjustments.mutation_id": "text t ", "column usage_adjustments.request": "text t ", "column usage_days.cache_read_tokens": "bigint t ", "column usage_days.cache_write_tokens": "bigint t ", "column usage_days.day": "text t ", "column usage_days.estimated_micro_usd": "bigint t ", "column usage_days.estimated_tokens": "bigint t ", "column usage_days.input_tokens": "bigint t ", "column usage_days.micro_usd": "bigint t ", "column usage_days.model": "text t ", "column usage_days.output_tokens": "bigint t ", "column usage_days.requests": "bigint t ", "column usage_days.team": "text t ", "column usage_days.tokens": "bigint t ", "column usage_leases.boot_id": "text t ", "column usage_leases.dimension": "text t ", "column usage_leases.epoch": "bigint t ", "column usage_leases.expires_at": "timestamp with time zone t ", "column usage_leases.held": "bigint t ", "column usage_leases.period": "text t ", "column usage_leases.sequence": "bigint t ", "column usage_leases.team": "text t ", "column usage_leases.used": "bigint t ", "column usage_records.cache_read_tokens": "bigint t ", "column usage_records.cache_write_tokens": "bigint t ", "column usage_records.day": "text t ", "column usage_records.estimated_micro_usd": "bigint t ", "column usage_records.estimated_tokens": "bigint t ", "column usage_records.input_tokens": "bigint t ", "column usage_records.micro_usd": "bigint t ", "column usage_records.model": "text t ", "column usage_records.output_tokens": "bigint t ", "column usage_records.requests": "bigint t ", "column usage_records.team": "text t ", "column usage_records.tokens": "bigint t ", "column usage_records.user_name": "text t ", "column usage_totals.adjusted": "bigint t  0", "column usage_totals.dimension": "text t ", "column usage_totals.estimated": "bigint t  0", "column usage_totals.limit_blocks": "boolean t  false", "column usage_totals.limit_value": "bigint t  0", "column usage_totals.period": "text t ", "column usage_totals.spent": "bigint t ", "column usage_totals.team": "text t ", "constraint audit_pkey": "audit PRIMARY KEY (id)", "constraint counter_buckets_pkey": "counter_buckets PRIMARY KEY (scope, dimension)", "constraint counter_leases_pkey": "counter_leases PRIMARY KEY (period, scope, dimension, boot_id)", "constraint counter_totals_pkey": "counter_totals PRIMARY KEY (period, scope, dimension)", "constraint database_roles_pkey": "database_roles PRIMARY KEY (name)", "constraint lease_holders_pkey": "lease_holders PRIMARY KEY (boot_id)", "constraint parked_charges_pkey": "parked_charges PRIMARY KEY (reference)", "constraint platform_settings_pkey": "platform_settings PRIMARY KEY (family)", "constraint projects_pkey": "projects PRIMARY KEY (id)", "constraint rate_buckets_pkey": "rate_buckets PRIMARY KEY (team, dimension)", "constraint reading_clears_pkey": "reading_clears PRIMARY KEY (credential)", "constraint readings_pkey": "readings PRIMARY KEY (credential, window_name)", "constraint role_bindings_pkey": "role_bindings PRIMARY KEY (project, subject_type, subject_id, version)", "constraint schema_migrations_pkey": "schema_migrations PRIMARY KEY (version)", "constraint serving_active_pkey": "serving_active PRIMARY KEY (id)", "constraint serving_revisions_pkey": "serving_revisions PRIMARY KEY (revision)", "constraint teams_pkey": "teams PRIMARY KEY (name)", "constraint usage_adjustments_pkey": "usage_adjustments PRIMARY KEY (mutation_id)", "constraint usage_days_pkey": "usage_days PRIMARY KEY (day, team, model)", "constraint usage_leases_pkey": "usage_leases PRIMARY KEY (period, team, dimension, boot_id)", "constraint usage_records_pkey": "usage_records PRIMARY KEY (day, team, user_name, model)", "constraint usage_totals_pkey": "usage_totals PRIMARY KEY (period, team, dimension)", "foreign key role_bindings_project": "role_bindings FOREIGN KEY (project) REFERENCES projects(id)", "foreign key serving_active_revision": "serving_active FOREIGN KEY (revision) REFERENCES serving_revisions(revision)", "index audit_by_actor": "CREATE INDEX audit_by_actor ON pdp.audit USING btree (actor, id) t", "index audit_by_target": "CREATE INDEX audit_by_target ON pdp.audit USING btree (target, id) t", "index audit_pkey": "CREATE UNIQUE INDEX audit_pkey ON pdp.audit USING btree (id) t", "index counter_buckets_pkey": "CREATE UNIQUE INDEX counter_buckets_pkey ON pdp.counter_buckets USING btree (scope, dimension) t", "index counter_leases_pkey": "CREATE UNIQUE INDEX counter_leases_pkey ON pdp.counter_leases USING btree (period, scope, dimension, boot_id) t", "index counter_totals_pkey": "CREATE UNIQUE INDEX counter_totals_pkey ON pdp.counter_totals USING btree (period, scope, dimension) t", "index database_roles_pkey": "CREATE UNIQUE INDEX database_roles_pkey ON pdp.database_roles USING btree (name) t", "index lease_holders_pkey": "CREATE UNIQUE INDEX lease_holders_pkey ON pdp.lease_holders USING btree (boot_id) t", "index parked_charges_pkey": "CREATE UNIQUE INDEX parked_charges_pkey ON pdp.parked_charges USING btree (reference) t", "index platform_settings_pkey": "CREATE UNIQUE INDEX platform_settings_pkey ON pdp.platform_settings USING btree (family) t", "index projects_pkey": "CREATE UNIQUE INDEX projects_pkey ON pdp.projects USING btree (id) t", "index rate_buckets_pkey": "CREATE UNIQUE INDEX rate_buckets_pkey ON pdp.rate_buckets USING btree (team, dimension) t", "index reading_clears_pkey": "CREATE UNIQUE INDEX reading_clears_pkey ON pdp.reading_clears USING btree (credential) t", "index readings_pkey": "CREATE UNIQUE INDEX readings_pkey ON pdp.readings USING btree (credential, window_name) t", "index role_bindings_by_mutation": "CREATE UNIQUE INDEX role_bindings_by_mutation ON pdp.role_bindings USING btree (project, mutation_id) t", "index role_bindings_pkey": "CREATE UNIQUE INDEX role_bindings_pkey ON pdp.role_bindings USING btree (project, subject_type, subject_id, version) t", "index schema_migrations_pkey": "CREATE UNIQUE INDEX schema_migrations_pkey ON pdp.schema_migrations USING btree (version) t", "index serving_active_pkey": "CREATE UNIQUE INDEX serving_active_pkey ON pdp.serving_active USING btree (id) t", "index serving_revisions_pkey": "CREATE UNIQUE INDEX serving_revisions_pkey ON pdp.serving_revisions USING btree (revision) t", "index teams_pkey": "CREATE UNIQUE INDEX teams_pkey ON pdp.teams USING btree (name) t", "index usage_adjustments_pkey": "CREATE UNIQUE INDEX usage_adjustments_pkey ON pdp.usage_adjustments USING btree (mutation_id) t", "index usage_days_pkey": "CREATE UNIQUE INDEX usage_days_pkey ON pdp.usage_days USING btree (day, team, model) t", "index usage_leases_holding": "CREATE INDEX usage_leases_holding ON pdp.usage_leases USING btree (period, team, dimension) WHERE (held > 0) t", "index usage_leases_pkey": "CREATE UNIQUE INDEX usage_leases_pkey ON pdp.usage_leases USING btree (period, team, dimension, boot_id) t", "index usage_records_by_team": "CREATE INDEX usage_records_by_team ON pdp.usage_records USING btree (team, day) t", "index usage_records_by_user": "CREATE INDEX usage_records_by_user ON pdp.usage_records USING btree (user_name, day) t", "index usage_records_pkey": "CREATE UNIQUE INDEX usage_records_pkey ON pdp.usage_records USING btree (day, team, user_name, model) t", "index usage_totals_pkey": "CREATE UNIQUE INDEX usage_totals_pkey ON pdp.usage_totals USING btree (period, team, dimension) t", "table audit": "r p f f", "table counter_buckets": "r p f f", "table counter_leases": "r p f f", "table counter_totals": "r p f f", "table database_roles": "r p f f", "table lease_holders": "r p f f", "table parked_charges": "r p f f", "table platform_settings": "r p f f", "table projects": "r p f f", "table rate_buckets": "r p f f", "table reading_clears": "r p f f", "table readings": "r p f f", "table role_bindings": "r p f f", "table schema_migrations": "r p f f", "table serving_active": "r p f f", "table serving_revisions": "r p f f", "table teams": "r p f f", "table usage_adjustments": "r p f f", "table usage_days": "r p f f", "table usage_leases": "r p f f", "table usage_records": "r p f f", "table usage_totals": "r p f f"}	{"audit": ["SELECT INSERT", ""], "counter_buckets": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "counter_leases": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "counter_totals": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "database_roles": ["SELECT", "SELECT"], "lease_holders": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "parked_charges": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "platform_settings": ["SELECT INSERT UPDATE", "SELECT"], "projects": ["SELECT INSERT UPDATE", "SELECT"], "rate_buckets": ["SELECT INSERT UPDATE", "SELECT INSERT UPDATE"], "reading_clears": ["SELECT INSERT UPDATE DELETE", "SELECT"], "readings": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "role_bindings": ["SELECT INSERT", "SELECT"], "schema_migrations": ["SELECT", "SELECT"], "serving_active": ["SELECT UPDATE", "SELECT"], "serving_revisions": ["SELECT INSERT", "SELECT"], "teams": ["SELECT INSERT UPDATE DELETE", "SELECT"], "usage_adjustments": ["SELECT INSERT", ""], "usage_days": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "usage_leases": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "usage_records": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "usage_totals": ["SELECT INSERT UPDATE", "SELECT INSERT UPDATE"]}	2026-12-26 12:47:01.122225+00
6	overrides	4de64b936d9272c9274d9f0a375aa655ae4b43bc5936c65d0fe622d0edcb1d1a	["overrides"]	1	{"CHECK counter_leases_held": "counter_leases CHECK ((held > 0))", "CHECK overrides_limit_or_suspension": "overrides CHECK ((((unit IS NULL) AND (window_name IS NULL) AND (value = 0)) OR ((unit IS NOT NULL) AND (window_name IS NOT NULL) AND (value > 0))))", "CHECK projects_id": "projects CHECK (((length(id) >= 1) AND (length(id) <= 128)))", "CHECK projects_time_order": "projects CHECK ((updated_at >= created_at))", "CHECK projects_version": "projects CHECK ((version > 0))", "CHECK rate_buckets_dimension": "rate_buckets CHECK ((dimension = ANY (ARRAY['rpm'::text, 'tpm'::text])))", "CHECK readings_utilization": "readings CHECK (((utilization >= (0)::double precision) AND (utilization <= (2)::double precision)))", "CHECK role_bindings_mutation_id": "role_bindings CHECK (((length(mutation_id) >= 1) AND (length(mutation_id) <= 64)))", "CHECK role_bindings_role": "role_bindings CHECK ((role = ANY (ARRAY['viewer'::text, 'operator'::text, 'admin'::text, 'owner'::text])))", "CHECK role_bindings_state": "role_bindings CHECK (((revoked AND (role IS NULL)) OR ((NOT revoked) AND (role IS NOT NULL))))", "CHECK role_bindings_subject_id": "role_bindings CHECK (((length(subject_id) >= 1) AND (length(subject_id) <= 255)))", "CHECK role_bindings_subject_type": "role_bindings CHECK ((subject_type = ANY (ARRAY['user'::text, 'api_app'::text, 'mcp_client'::text, 'agent'::text, 'system'::text, 'worker'::text])))", "CHECK role_bindings_time_order": "role_bindings CHECK ((created_at >= first_bound_at))", "CHECK role_bindings_version": "role_bindings CHECK ((version > 0))", "CHECK serving_active_one_row": "serving_active CHECK ((id = 1))", "CHECK serving_revisions_positive": "serving_revisions CHECK ((revision > 0))", "CHECK teams_budget": "teams CHECK (((budget_milli_usd > 0) AND (budget_milli_usd <= '9223372036854775'::bigint)))", "CHECK teams_name": "teams CHECK (((length(name) >= 1) AND (length(name) <= 255)))", "CHECK teams_rpm": "teams CHECK ((rpm > 0))", "CHECK teams_tokens_per_day": "teams CHECK ((tokens_per_day > 0))", "CHECK teams_tpm": "teams CHECK ((tpm > 0))", "CHECK teams_version": "teams CHECK ((version > 0))", "CHECK usage_adjustments_mutation_id": "usage_adjustments CHECK (((length(mutation_id) >= 1) AND (length(mutation_id) <= 64)))", "CHECK usage_leases_dimension": "usage_leases CHECK ((dimension = ANY (ARRAY['budget'::text, 'tokensPerDay'::text])))", "CHECK usage_leases_held": "usage_leases CHECK ((held >= 0))", "CHECK usage_totals_dimension": "usage_totals CHECK ((dimension = ANY (ARRAY['budget'::text, 'tokensPerDay'::text])))", "column audit.action": "text t ", "column audit.actor": "text t ", "column audit.after": "text t ", "column audit.at": "timestamp with time zone t ", "column audit.before": "text t ", "column audit.id": "bigint t a", "column audit.target": "text t ", "column counter_buckets.dimension": "text t ", "column counter_buckets.level": "double precision t ", "column counter_buckets.scope": "text t ", "column counter_buckets.updated_at": "timestamp with time zone t ", "column counter_leases.boot_id": "text t ", "column counter_leases.dimension": "text t ", "column counter_leases.expires_at": "timestamp with time zone t ", "column counter_leases.held": "bigint t ", "column counter_leases.period": "text t ", "column counter_leases.scope": "text t ", "column counter_totals.adjusted": "bigint t  0", "column counter_totals.definition": "text t ", "column counter_totals.dimension": "text t ", "column counter_totals.estimated": "bigint t  0", "column counter_totals.limit_blocks": "boolean t  false", "column counter_totals.limit_value": "bigint t  0", "column counter_totals.period": "text t ", "column counter_totals.scope": "text t ", "column counter_totals.spent": "bigint t ", "column database_roles.kind": "text t ", "column database_roles.name": "text t ", "column lease_holders.batch": "bigint t ", "column lease_holders.boot_id": "text t ", "column lease_holders.generation": "bigint t ", "column lease_holders.seen_at": "timestamp with time zone t ", "column overrides.comment": "text t ", "column overrides.created_at": "timestamp with time zone t ", "column overrides.created_by": "text t ", "column overrides.ends_at": "timestamp with time zone t ", "column overrides.group_name": "text t ", "column overrides.id": "bigint t a", "column overrides.models": "text t ", "column overrides.team": "text f ", "column overrides.unit": "text f ", "column overrides.user_name": "text f ", "column overrides.value": "bigint t ", "column overrides.window_name": "text f ", "column parked_charges.charge": "text t ", "column parked_charges.parked_at": "timestamp with time zone t ", "column parked_charges.reference": "text t ", "column platform_settings.document": "text t ", "column platform_settings.family": "text t ", "column projects.archived": "boolean t ", "column projects.created_at": "timestamp with time zone t ", "column projects.id": "text t ", "column projects.updated_at": "timestamp with time zone t ", "column projects.version": "integer t ", "column rate_buckets.dimension": "text t ", "column rate_buckets.level": "double precision t ", "column rate_buckets.team": "text t ", "column rate_buckets.updated_at": "timestamp with time zone t ", "column reading_clears.cleared_at": "timestamp with time zone t ", "column reading_clears.credential": "text t ", "column readings.credential": "text t ", "column readings.observed_at": "timestamp with time zone t ", "column readings.rejected": "boolean t ", "column readings.resets_at": "timestamp with time zone f ", "column readings.utilization": "double precision f ", "column readings.window_name": "text t ", "column role_bindings.changed_by": "text t ", "column role_bindings.created_at": "timestamp with time zone t ", "column role_bindings.first_bound_at": "timestamp with time zone t ", "column role_bindings.mutation_id": "text t ", "column role_bindings.project": "text t ", "column role_bindings.revoked": "boolean t ", "column role_bindings.role": "text f ", "column role_bindings.subject_id": "text t ", "column role_bindings.subject_type": "text t ", "column role_bindings.version": "integer t ", "column schema_migrations.applied_at": "timestamp with time zone t ", "column schema_migrations.capabilities": "text t ", "column schema_migrations.checksum": "text t ", "column schema_migrations.grants": "text t ", "column schema_migrations.name": "text t ", "column schema_migrations.oldest_compatible": "integer t ", "column schema_migrations.shape": "text t ", "column schema_migrations.version": "integer t ", "column serving_active.id": "integer t ", "column serving_active.revision": "bigint f ", "column serving_revisions.actor": "text t ", "column serving_revisions.comment": "text t ", "column serving_revisions.created_at": "timestamp with time zone t ", "column serving_revisions.overrides": "text t ", "column serving_revisions.revision": "bigint t ", "column teams.budget_blocks": "boolean t ", "column teams.budget_milli_usd": "bigint f ", "column teams.name": "text t ", "column teams.quota_blocks": "boolean t ", "column teams.rpm": "bigint f ", "column teams.suspended": "boolean t ", "column teams.tokens_per_day": "bigint f ", "column teams.tpm": "bigint f ", "column teams.version": "bigint t ", "column usage_adjustments.mutation_id": "text t ", "column usage_adjustments.request": "text t ", "column usage_days.cache_read_tokens": "bigint t ", "column usage_days.cache_write_tokens": "bigint t ", "column usage_days.day": "text t ", "column usage_days.estimated_micro_usd": "bigint t ", "column usage_days.estimated_tokens": "bigint t ", "column usage_days.input_tokens": "bigint t ", "column usage_days.micro_usd": "bigint t ", "column usage_days.model": "text t ", "column usage_days.output_tokens": "bigint t ", "column usage_days.requests": "bigint t ", "column usage_days.team": "text t ", "column usage_days.tokens": "bigint t ", "column usage_leases.boot_id": "text t ", "column usage_leases.dimension": "text t ", "column usage_leases.epoch": "bigint t ", "column usage_leases.expires_at": "timestamp with time zone t ", "column usage_leases.held": "bigint t ", "column usage_leases.period": "text t ", "column usage_leases.sequence": "bigint t ", "column usage_leases.team": "text t ", "column usage_leases.used": "bigint t ", "column usage_records.cache_read_tokens": "bigint t ", "column usage_records.cache_write_tokens": "bigint t ", "column usage_records.day": "text t ", "column usage_records.estimated_micro_usd": "bigint t ", "column usage_records.estimated_tokens": "bigint t ", "column usage_records.input_tokens": "bigint t ", "column usage_records.micro_usd": "bigint t ", "column usage_records.model": "text t ", "column usage_records.output_tokens": "bigint t ", "column usage_records.requests": "bigint t ", "column usage_records.team": "text t ", "column usage_records.tokens": "bigint t ", "column usage_records.user_name": "text t ", "column usage_totals.adjusted": "bigint t  0", "column usage_totals.dimension": "text t ", "column usage_totals.estimated": "bigint t  0", "column usage_totals.limit_blocks": "boolean t  false", "column usage_totals.limit_value": "bigint t  0", "column usage_totals.period": "text t ", "column usage_totals.spent": "bigint t ", "column usage_totals.team": "text t ", "constraint audit_pkey": "audit PRIMARY KEY (id)", "constraint counter_buckets_pkey": "counter_buckets PRIMARY KEY (scope, dimension)", "constraint counter_leases_pkey": "counter_leases PRIMARY KEY (period, scope, dimension, boot_id)", "constraint counter_totals_pkey": "counter_totals PRIMARY KEY (period, scope, dimension)", "constraint database_roles_pkey": "database_roles PRIMARY KEY (name)", "constraint lease_holders_pkey": "lease_holders PRIMARY KEY (boot_id)", "constraint overrides_pkey": "overrides PRIMARY KEY (id)", "constraint parked_charges_pkey": "parked_charges PRIMARY KEY (reference)", "constraint platform_settings_pkey": "platform_settings PRIMARY KEY (family)", "constraint projects_pkey": "projects PRIMARY KEY (id)", "constraint rate_buckets_pkey": "rate_buckets PRIMARY KEY (team, dimension)", "constraint reading_clears_pkey": "reading_clears PRIMARY KEY (credential)", "constraint readings_pkey": "readings PRIMARY KEY (credential, window_name)", "constraint role_bindings_pkey": "role_bindings PRIMARY KEY (project, subject_type, subject_id, version)", "constraint schema_migrations_pkey": "schema_migrations PRIMARY KEY (version)", "constraint serving_active_pkey": "serving_active PRIMARY KEY (id)", "constraint serving_revisions_pkey": "serving_revisions PRIMARY KEY (revision)", "constraint teams_pkey": "teams PRIMARY KEY (name)", "constraint usage_adjustments_pkey": "usage_adjustments PRIMARY KEY (mutation_id)", "constraint usage_days_pkey": "usage_days PRIMARY KEY (day, team, model)", "constraint usage_leases_pkey": "usage_leases PRIMARY KEY (period, team, dimension, boot_id)", "constraint usage_records_pkey": "usage_records PRIMARY KEY (day, team, user_name, model)", "constraint usage_totals_pkey": "usage_totals PRIMARY KEY (period, team, dimension)", "foreign key role_bindings_project": "role_bindings FOREIGN KEY (project) REFERENCES projects(id)", "foreign key serving_active_revision": "serving_active FOREIGN KEY (revision) REFERENCES serving_revisions(revision)", "index audit_by_actor": "CREATE INDEX audit_by_actor ON pdp.audit USING btree (actor, id) t", "index audit_by_target": "CREATE INDEX audit_by_target ON pdp.audit USING btree (target, id) t", "index audit_pkey": "CREATE UNIQUE INDEX audit_pkey ON pdp.audit USING btree (id) t", "index counter_buckets_pkey": "CREATE UNIQUE INDEX counter_buckets_pkey ON pdp.counter_buckets USING btree (scope, dimension) t", "index counter_leases_pkey": "CREATE UNIQUE INDEX counter_leases_pkey ON pdp.counter_leases USING btree (period, scope, dimension, boot_id) t", "index counter_totals_pkey": "CREATE UNIQUE INDEX counter_totals_pkey ON pdp.counter_totals USING btree (period, scope, dimension) t", "index database_roles_pkey": "CREATE UNIQUE INDEX database_roles_pkey ON pdp.database_roles USING btree (name) t", "index lease_holders_pkey": "CREATE UNIQUE INDEX lease_holders_pkey ON pdp.lease_holders USING btree (boot_id) t", "index overrides_by_end": "CREATE INDEX overrides_by_end ON pdp.overrides USING btree (ends_at) t", "index overrides_pkey": "CREATE UNIQUE INDEX overrides_pkey ON pdp.overrides USING btree (id) t", "index parked_charges_pkey": "CREATE UNIQUE INDEX parked_charges_pkey ON pdp.parked_charges USING btree (reference) t", "index platform_settings_pkey": "CREATE UNIQUE INDEX platform_settings_pkey ON pdp.platform_settings USING btree (family) t", "index projects_pkey": "CREATE UNIQUE INDEX projects_pkey ON pdp.projects USING btree (id) t", "index rate_buckets_pkey": "CREATE UNIQUE INDEX rate_buckets_pkey ON pdp.rate_buckets USING btree (team, dimension) t", "index reading_clears_pkey": "CREATE UNIQUE INDEX reading_clears_pkey ON pdp.reading_clears USING btree (credential) t", "index readings_pkey": "CREATE UNIQUE INDEX readings_pkey ON pdp.readings USING btree (credential, window_name) t", "index role_bindings_by_mutation": "CREATE UNIQUE INDEX role_bindings_by_mutation ON pdp.role_bindings USING btree (project, mutation_id) t", "index role_bindings_pkey": "CREATE UNIQUE INDEX role_bindings_pkey ON pdp.role_bindings USING btree (project, subject_type, subject_id, version) t", "index schema_migrations_pkey": "CREATE UNIQUE INDEX schema_migrations_pkey ON pdp.schema_migrations USING btree (version) t", "index serving_active_pkey": "CREATE UNIQUE INDEX serving_active_pkey ON pdp.serving_active USING btree (id) t", "index serving_revisions_pkey": "CREATE UNIQUE INDEX serving_revisions_pkey ON pdp.serving_revisions USING btree (revision) t", "index teams_pkey": "CREATE UNIQUE INDEX teams_pkey ON pdp.teams USING btree (name) t", "index usage_adjustments_pkey": "CREATE UNIQUE INDEX usage_adjustments_pkey ON pdp.usage_adjustments USING btree (mutation_id) t", "index usage_days_pkey": "CREATE UNIQUE INDEX usage_days_pkey ON pdp.usage_days USING btree (day, team, model) t", "index usage_leases_holding": "CREATE INDEX usage_leases_holding ON pdp.usage_leases USING btree (period, team, dimension) WHERE (held > 0) t", "index usage_leases_pkey": "CREATE UNIQUE INDEX usage_leases_pkey ON pdp.usage_leases USING btree (period, team, dimension, boot_id) t", "index usage_records_by_team": "CREATE INDEX usage_records_by_team ON pdp.usage_records USING btree (team, day) t", "index usage_records_by_user": "CREATE INDEX usage_records_by_user ON pdp.usage_records USING btree (user_name, day) t", "index usage_records_pkey": "CREATE UNIQUE INDEX usage_records_pkey ON pdp.usage_records USING btree (day, team, user_name, model) t", "index usage_totals_pkey": "CREATE UNIQUE INDEX usage_totals_pkey ON pdp.usage_totals USING btree (period, team, dimension) t", "table audit": "r p f f", "table counter_buckets": "r p f f", "table counter_leases": "r p f f", "table counter_totals": "r p f f", "table database_roles": "r p f f", "table lease_holders": "r p f f", "table overrides": "r p f f", "table parked_charges": "r p f f", "table platform_settings": "r p f f", "table projects": "r p f f", "table rate_buckets": "r p f f", "table reading_clears": "r p f f", "table readings": "r p f f", "table role_bindings": "r p f f", "table schema_migrations": "r p f f", "table serving_active": "r p f f", "table serving_revisions": "r p f f", "table teams": "r p f f", "table usage_adjustments": "r p f f", "table usage_days": "r p f f", "table usage_leases": "r p f f", "table usage_records": "r p f f", "table usage_totals": "r p f f"}	{"audit": ["SELECT INSERT", ""], "counter_buckets": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "counter_leases": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "counter_totals": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "database_roles": ["SELECT", "SELECT"], "lease_holders": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "overrides": ["SELECT INSERT UPDATE", "SELECT"], "parked_charges": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "platform_settings": ["SELECT INSERT UPDATE", "SELECT"], "projects": ["SELECT INSERT UPDATE", "SELECT"], "rate_buckets": ["SELECT INSERT UPDATE", "SELECT INSERT UPDATE"], "reading_clears": ["SELECT INSERT UPDATE DELETE", "SELECT"], "readings": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "role_bindings": ["SELECT INSERT", "SELECT"], "schema_migrations": ["SELECT", "SELECT"], "serving_active": ["SELECT UPDATE", "SELECT"], "serving_revisions": ["SELECT INSERT", "SELECT"], "teams": ["SELECT INSERT UPDATE DELETE", "SELECT"], "usage_adjustments": ["SELECT INSERT", ""], "usage_days": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "usage_leases": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "usage_records": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "usage_totals": ["SELECT INSERT UPDATE", "SELECT INSERT UPDATE"]}	2026-12-26 12:47:01.122225+00
7	fleet	7a83bd3cf9722e462cccea6388d5d8f6e9522c9650209faf8a1e515d9b96414e	["fleet", "alerts"]	1	{"CHECK counter_leases_held": "counter_leases CHECK ((held > 0))", "CHECK overrides_limit_or_suspension": "overrides CHECK ((((unit IS NULL) AND (window_name IS NULL) AND (value = 0)) OR ((unit IS NOT NULL) AND (window_name IS NOT NULL) AND (value > 0))))", "CHECK projects_id": "projects CHECK (((length(id) >= 1) AND (length(id) <= 128)))", "CHECK projects_time_order": "projects CHECK ((updated_at >= created_at))", "CHECK projects_version": "projects CHECK ((version > 0))", "CHECK rate_buckets_dimension": "rate_buckets CHECK ((dimension = ANY (ARRAY['rpm'::text, 'tpm'::text])))", "CHECK readings_utilization": "readings CHECK (((utilization >= (0)::double precision) AND (utilization <= (2)::double precision)))", "CHECK role_bindings_mutation_id": "role_bindings CHECK (((length(mutation_id) >= 1) AND (length(mutation_id) <= 64)))", "CHECK role_bindings_role": "role_bindings CHECK ((role = ANY (ARRAY['viewer'::text, 'operator'::text, 'admin'::text, 'owner'::text])))", "CHECK role_bindings_state": "role_bindings CHECK (((revoked AND (role IS NULL)) OR ((NOT revoked) AND (role IS NOT NULL))))", "CHECK role_bindings_subject_id": "role_bindings CHECK (((length(subject_id) >= 1) AND (length(subject_id) <= 255)))", "CHECK role_bindings_subject_type": "role_bindings CHECK ((subject_type = ANY (ARRAY['user'::text, 'api_app'::text, 'mcp_client'::text, 'agent'::text, 'system'::text, 'worker'::text])))", "CHECK role_bindings_time_order": "role_bindings CHECK ((created_at >= first_bound_at))", "CHECK role_bindings_version": "role_bindings CHECK ((version > 0))", "CHECK serving_active_one_row": "serving_active CHECK ((id = 1))", "CHECK serving_revisions_positive": "serving_revisions CHECK ((revision > 0))", "CHECK teams_budget": "teams CHECK (((budget_milli_usd > 0) AND (budget_milli_usd <= '9223372036854775'::bigint)))", "CHECK teams_name": "teams CHECK (((length(name) >= 1) AND (length(name) <= 255)))", "CHECK teams_rpm": "teams CHECK ((rpm > 0))", "CHECK teams_tokens_per_day": "teams CHECK ((tokens_per_day > 0))", "CHECK teams_tpm": "teams CHECK ((tpm > 0))", "CHECK teams_version": "teams CHECK ((version > 0))", "CHECK usage_adjustments_mutation_id": "usage_adjustments CHECK (((length(mutation_id) >= 1) AND (length(mutation_id) <= 64)))", "CHECK usage_leases_dimension": "usage_leases CHECK ((dimension = ANY (ARRAY['budget'::text, 'tokensPerDay'::text])))", "CHECK usage_leases_held": "usage_leases CHECK ((held >= 0))", "CHECK usage_totals_dimension": "usage_totals CHECK ((dimension = ANY (ARRAY['budget'::text, 'tokensPerDay'::text])))", "column alerts.attempts": "integer t ", "column alerts.body": "text t ", "column alerts.created_at": "timestamp with time zone t ", "column alerts.delivered_at": "timestamp with time zone f ", "column alerts.due_at": "timestamp with time zone t ", "column alerts.error": "text t ", "column alerts.id": "text t ", "column alerts.receiver": "text t ", "column audit.action": "text t ", "column audit.actor": "text t ", "column audit.after": "text t ", "column audit.at": "timestamp with time zone t ", "column audit.before": "text t ", "column audit.id": "bigint t a", "column audit.target": "text t ", "column counter_buckets.dimension": "text t ", "column counter_buckets.level": "double precision t ", "column counter_buckets.scope": "text t ", "column counter_buckets.updated_at": "timestamp with time zone t ", "column counter_leases.boot_id": "text t ", "column counter_leases.dimension": "text t ", "column counter_leases.expires_at": "timestamp with time zone t ", "column counter_leases.held": "bigint t ", "column counter_leases.period": "text t ", "column counter_leases.scope": "text t ", "column counter_totals.adjusted": "bigint t  0", "column counter_totals.definition": "text t ", "column counter_totals.dimension": "text t ", "column counter_totals.estimated": "bigint t  0", "column counter_totals.limit_blocks": "boolean t  false", "column counter_totals.limit_value": "bigint t  0", "column counter_totals.period": "text t ", "column counter_totals.scope": "text t ", "column counter_totals.spent": "bigint t ", "column database_roles.kind": "text t ", "column database_roles.name": "text t ", "column lease_holders.batch": "bigint t ", "column lease_holders.boot_id": "text t ", "column lease_holders.generation": "bigint t ", "column lease_holders.seen_at": "timestamp with time zone t ", "column overrides.comment": "text t ", "column overrides.created_at": "timestamp with time zone t ", "column overrides.created_by": "text t ", "column overrides.ends_at": "timestamp with time zone t ", "column overrides.group_name": "text t ", "column overrides.id": "bigint t a", "column overrides.models": "text t ", "column overrides.team": "text f ", "column overrides.unit": "text f ", "column overrides.user_name": "text f ", "column overrides.value": "bigint t ", "column overrides.window_name": "text f ", "column parked_charges.charge": "text t ", "column parked_charges.parked_at": "timestamp with time zone t ", "column parked_charges.reference": "text t ", "column platform_settings.document": "text t ", "column platform_settings.family": "text t ", "column projects.archived": "boolean t ", "column projects.created_at": "timestamp with time zone t ", "column projects.id": "text t ", "column projects.updated_at": "timestamp with time zone t ", "column projects.version": "integer t ", "column rate_buckets.dimension": "text t ", "column rate_buckets.level": "double precision t ", "column rate_buckets.team": "text t ", "column rate_buckets.updated_at": "timestamp with time zone t ", "column reading_clears.cleared_at": "timestamp with time zone t ", "column reading_clears.credential": "text t ", "column readings.credential": "text t ", "column readings.observed_at": "timestamp with time zone t ", "column readings.rejected": "boolean t ", "column readings.resets_at": "timestamp with time zone f ", "column readings.utilization": "double precision f ", "column readings.window_name": "text t ", "column role_bindings.changed_by": "text t ", "column role_bindings.created_at": "timestamp with time zone t ", "column role_bindings.first_bound_at": "timestamp with time zone t ", "column role_bindings.mutation_id": "text t ", "column role_bindings.project": "text t ", "column role_bindings.revoked": "boolean t ", "column role_bindings.role": "text f ", "column role_bindings.subject_id": "text t ", "column role_bindings.subject_type": "text t ", "column role_bindings.version": "integer t ", "column schema_migrations.applied_at": "timestamp with time zone t ", "column schema_migrations.capabilities": "text t ", "column schema_migrations.checksum": "text t ", "column schema_migrations.grants": "text t ", "column schema_migrations.name": "text t ", "column schema_migrations.oldest_compatible": "integer t ", "column schema_migrations.shape": "text t ", "column schema_migrations.version": "integer t ", "column serving_active.id": "integer t ", "column serving_active.revision": "bigint f ", "column serving_revisions.actor": "text t ", "column serving_revisions.comment": "text t ", "column serving_revisions.created_at": "timestamp with time zone t ", "column serving_revisions.overrides": "text t ", "column serving_revisions.revision": "bigint t ", "column sidecars.boot_id": "text t ", "column sidecars.errors": "text t ", "column sidecars.expires_at": "timestamp with time zone t ", "column sidecars.host": "text t ", "column sidecars.policies": "integer t ", "column sidecars.policy_digest": "text t ", "column sidecars.seen_at": "timestamp with time zone t ", "column sidecars.sends_alerts": "boolean t ", "column sidecars.snapshot": "text t ", "column sidecars.started_at": "timestamp with time zone t ", "column sidecars.timezone": "text t ", "column sidecars.version": "text t ", "column spent_counters.counter": "text t ", "column spent_counters.noted_at": "timestamp with time zone t ", "column teams.budget_blocks": "boolean t ", "column teams.budget_milli_usd": "bigint f ", "column teams.name": "text t ", "column teams.quota_blocks": "boolean t ", "column teams.rpm": "bigint f ", "column teams.suspended": "boolean t ", "column teams.tokens_per_day": "bigint f ", "column teams.tpm": "bigint f ", "column teams.version": "bigint t ", "column usage_adjustments.mutation_id": "text t ", "column usage_adjustments.request": "text t ", "column usage_days.cache_read_tokens": "bigint t ", "column usage_days.cache_write_tokens": "bigint t ", "column usage_days.day": "text t ", "column usage_days.estimated_micro_usd": "bigint t ", "column usage_days.estimated_tokens": "bigint t ", "column usage_days.input_tokens": "bigint t ", "column usage_days.micro_usd": "bigint t ", "column usage_days.model": "text t ", "column usage_days.output_tokens": "bigint t ", "column usage_days.requests": "bigint t ", "column usage_days.team": "text t ", "column usage_days.tokens": "bigint t ", "column usage_leases.boot_id": "text t ", "column usage_leases.dimension": "text t ", "column usage_leases.epoch": "bigint t ", "column usage_leases.expires_at": "timestamp with time zone t ", "column usage_leases.held": "bigint t ", "column usage_leases.period": "text t ", "column usage_leases.sequence": "bigint t ", "column usage_leases.team": "text t ", "column usage_leases.used": "bigint t ", "column usage_records.cache_read_tokens": "bigint t ", "column usage_records.cache_write_tokens": "bigint t ", "column usage_records.day": "text t ", "column usage_records.estimated_micro_usd": "bigint t ", "column usage_records.estimated_tokens": "bigint t ", "column usage_records.input_tokens": "bigint t ", "column usage_records.micro_usd": "bigint t ", "column usage_records.model": "text t ", "column usage_records.output_tokens": "bigint t ", "column usage_records.requests": "bigint t ", "column usage_records.team": "text t ", "column usage_records.tokens": "bigint t ", "column usage_records.user_name": "text t ", "column usage_totals.adjusted": "bigint t  0", "column usage_totals.dimension": "text t ", "column usage_totals.estimated": "bigint t  0", "column usage_totals.limit_blocks": "boolean t  false", "column usage_totals.limit_value": "bigint t  0", "column usage_totals.period": "text t ", "column usage_totals.spent": "bigint t ", "column usage_totals.team": "text t ", "constraint alerts_pkey": "alerts PRIMARY KEY (id)", "constraint audit_pkey": "audit PRIMARY KEY (id)", "constraint counter_buckets_pkey": "counter_buckets PRIMARY KEY (scope, dimension)", "constraint counter_leases_pkey": "counter_leases PRIMARY KEY (period, scope, dimension, boot_id)", "constraint counter_totals_pkey": "counter_totals PRIMARY KEY (period, scope, dimension)", "constraint database_roles_pkey": "database_roles PRIMARY KEY (name)", "constraint lease_holders_pkey": "lease_holders PRIMARY KEY (boot_id)", "constraint overrides_pkey": "overrides PRIMARY KEY (id)", "constraint parked_charges_pkey": "parked_charges PRIMARY KEY (reference)", "constraint platform_settings_pkey": "platform_settings PRIMARY KEY (family)", "constraint projects_pkey": "projects PRIMARY KEY (id)", "constraint rate_buckets_pkey": "rate_buckets PRIMARY KEY (team, dimension)", "constraint reading_clears_pkey": "reading_clears PRIMARY KEY (credential)", "constraint readings_pkey": "readings PRIMARY KEY (credential, window_name)", "constraint role_bindings_pkey": "role_bindings PRIMARY KEY (project, subject_type, subject_id, version)", "constraint schema_migrations_pkey": "schema_migrations PRIMARY KEY (version)", "constraint serving_active_pkey": "serving_active PRIMARY KEY (id)", "constraint serving_revisions_pkey": "serving_revisions PRIMARY KEY (revision)", "constraint sidecars_pkey": "sidecars PRIMARY KEY (boot_id)", "constraint spent_counters_pkey": "spent_counters PRIMARY KEY (counter)", "constraint teams_pkey": "teams PRIMARY KEY (name)", "constraint usage_adjustments_pkey": "usage_adjustments PRIMARY KEY (mutation_id)", "constraint usage_days_pkey": "usage_days PRIMARY KEY (day, team, model)", "constraint usage_leases_pkey": "usage_leases PRIMARY KEY (period, team, dimension, boot_id)", "constraint usage_records_pkey": "usage_records PRIMARY KEY (day, team, user_name, model)", "constraint usage_totals_pkey": "usage_totals PRIMARY KEY (period, team, dimension)", "foreign key role_bindings_project": "role_bindings FOREIGN KEY (project) REFERENCES projects(id)", "foreign key serving_active_revision": "serving_active FOREIGN KEY (revision) REFERENCES serving_revisions(revision)", "index alerts_pkey": "CREATE UNIQUE INDEX alerts_pkey ON pdp.alerts USING btree (id) t", "index alerts_waiting": "CREATE INDEX alerts_waiting ON pdp.alerts USING btree (receiver, due_at) WHERE (delivered_at IS NULL) t", "index audit_by_actor": "CREATE INDEX audit_by_actor ON pdp.audit USING btree (actor, id) t", "index audit_by_target": "CREATE INDEX audit_by_target ON pdp.audit USING btree (target, id) t", "index audit_pkey": "CREATE UNIQUE INDEX audit_pkey ON pdp.audit USING btree (id) t", "index counter_buckets_pkey": "CREATE UNIQUE INDEX counter_buckets_pkey ON pdp.counter_buckets USING btree (scope, dimension) t", "index counter_leases_pkey": "CREATE UNIQUE INDEX counter_leases_pkey ON pdp.counter_leases USING btree (period, scope, dimension, boot_id) t", "index counter_totals_pkey": "CREATE UNIQUE INDEX counter_totals_pkey ON pdp.counter_totals USING btree (period, scope, dimension) t", "index database_roles_pkey": "CREATE UNIQUE INDEX database_roles_pkey ON pdp.database_roles USING btree (name) t", "index lease_holders_pkey": "CREATE UNIQUE INDEX lease_holders_pkey ON pdp.lease_holders USING btree (boot_id) t", "index overrides_by_end": "CREATE INDEX overrides_by_end ON pdp.overrides USING btree (ends_at) t", "index overrides_pkey": "CREATE UNIQUE INDEX overrides_pkey ON pdp.overrides USING btree (id) t", "index parked_charges_pkey": "CREATE UNIQUE INDEX parked_charges_pkey ON pdp.parked_charges USING btree (reference) t", "index platform_settings_pkey": "CREATE UNIQUE INDEX platform_settings_pkey ON pdp.platform_settings USING btree (family) t", "index projects_pkey": "CREATE UNIQUE INDEX projects_pkey ON pdp.projects USING btree (id) t", "index rate_buckets_pkey": "CREATE UNIQUE INDEX rate_buckets_pkey ON pdp.rate_buckets USING btree (team, dimension) t", "index reading_clears_pkey": "CREATE UNIQUE INDEX reading_clears_pkey ON pdp.reading_clears USING btree (credential) t", "index readings_pkey": "CREATE UNIQUE INDEX readings_pkey ON pdp.readings USING btree (credential, window_name) t", "index role_bindings_by_mutation": "CREATE UNIQUE INDEX role_bindings_by_mutation ON pdp.role_bindings USING btree (project, mutation_id) t", "index role_bindings_pkey": "CREATE UNIQUE INDEX role_bindings_pkey ON pdp.role_bindings USING btree (project, subject_type, subject_id, version) t", "index schema_migrations_pkey": "CREATE UNIQUE INDEX schema_migrations_pkey ON pdp.schema_migrations USING btree (version) t", "index serving_active_pkey": "CREATE UNIQUE INDEX serving_active_pkey ON pdp.serving_active USING btree (id) t", "index serving_revisions_pkey": "CREATE UNIQUE INDEX serving_revisions_pkey ON pdp.serving_revisions USING btree (revision) t", "index sidecars_pkey": "CREATE UNIQUE INDEX sidecars_pkey ON pdp.sidecars USING btree (boot_id) t", "index spent_counters_pkey": "CREATE UNIQUE INDEX spent_counters_pkey ON pdp.spent_counters USING btree (counter) t", "index teams_pkey": "CREATE UNIQUE INDEX teams_pkey ON pdp.teams USING btree (name) t", "index usage_adjustments_pkey": "CREATE UNIQUE INDEX usage_adjustments_pkey ON pdp.usage_adjustments USING btree (mutation_id) t", "index usage_days_pkey": "CREATE UNIQUE INDEX usage_days_pkey ON pdp.usage_days USING btree (day, team, model) t", "index usage_leases_holding": "CREATE INDEX usage_leases_holding ON pdp.usage_leases USING btree (period, team, dimension) WHERE (held > 0) t", "index usage_leases_pkey": "CREATE UNIQUE INDEX usage_leases_pkey ON pdp.usage_leases USING btree (period, team, dimension, boot_id) t", "index usage_records_by_team": "CREATE INDEX usage_records_by_team ON pdp.usage_records USING btree (team, day) t", "index usage_records_by_user": "CREATE INDEX usage_records_by_user ON pdp.usage_records USING btree (user_name, day) t", "index usage_records_pkey": "CREATE UNIQUE INDEX usage_records_pkey ON pdp.usage_records USING btree (day, team, user_name, model) t", "index usage_totals_pkey": "CREATE UNIQUE INDEX usage_totals_pkey ON pdp.usage_totals USING btree (period, team, dimension) t", "table alerts": "r p f f", "table audit": "r p f f", "table counter_buckets": "r p f f", "table counter_leases": "r p f f", "table counter_totals": "r p f f", "table database_roles": "r p f f", "table lease_holders": "r p f f", "table overrides": "r p f f", "table parked_charges": "r p f f", "table platform_settings": "r p f f", "table projects": "r p f f", "table rate_buckets": "r p f f", "table reading_clears": "r p f f", "table readings": "r p f f", "table role_bindings": "r p f f", "table schema_migrations": "r p f f", "table serving_active": "r p f f", "table serving_revisions": "r p f f", "table sidecars": "r p f f", "table spent_counters": "r p f f", "table teams": "r p f f", "table usage_adjustments": "r p f f", "table usage_days": "r p f f", "table usage_leases": "r p f f", "table usage_records": "r p f f", "table usage_totals": "r p f f"}	{"alerts": ["SELECT INSERT UPDATE DELETE", ""], "audit": ["SELECT INSERT", ""], "counter_buckets": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "counter_leases": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "counter_totals": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "database_roles": ["SELECT", "SELECT"], "lease_holders": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "overrides": ["SELECT INSERT UPDATE", "SELECT"], "parked_charges": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "platform_settings": ["SELECT INSERT UPDATE", "SELECT"], "projects": ["SELECT INSERT UPDATE", "SELECT"], "rate_buckets": ["SELECT INSERT UPDATE", "SELECT INSERT UPDATE"], "reading_clears": ["SELECT INSERT UPDATE DELETE", "SELECT"], "readings": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "role_bindings": ["SELECT INSERT", "SELECT"], "schema_migrations": ["SELECT", "SELECT"], "serving_active": ["SELECT UPDATE", "SELECT"], "serving_revisions": ["SELECT INSERT", "SELECT"], "sidecars": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "spent_counters": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "teams": ["SELECT INSERT UPDATE DELETE", "SELECT"], "usage_adjustments": ["SELECT INSERT", ""], "usage_days": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "usage_leases": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "usage_records": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "usage_totals": ["SELECT INSERT UPDATE", "SELECT INSERT UPDATE"]}	2026-12-26 12:47:01.122225+00
\.


--
-- Data for Name: serving_active; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.serving_active (id, revision) FROM stdin;
1	1
\.


--
-- Data for Name: serving_revisions; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.serving_revisions (revision, overrides, actor, created_at, comment) FROM stdin;
1	{"budget_warn_percent": 90}	system:bootstrap	2026-12-25 12:00:00+00	first
\.


--
-- Data for Name: sidecars; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.sidecars (boot_id, host, version, snapshot, policy_digest, policies, timezone, errors, sends_alerts, started_at, seen_at, expires_at) FROM stdin;
24b244c36348f5eb8017b8e2	gateway-1	0.2.0	0698888049d00229	599012c496d13457	3	Europe/Berlin	1 alert for HOOK cannot be sent yet: it answered HTTP 503	t	2026-12-25 12:00:00+00	2026-12-25 12:00:00+00	2026-12-25 12:00:05+00
\.


--
-- Data for Name: spent_counters; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.spent_counters (counter, noted_at) FROM stdin;
[[["research", "lee", "", []], "micro_usd", "month"], "2026-12"]	2026-12-25 12:00:00+00
\.


--
-- Data for Name: teams; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.teams (name, rpm, tpm, tokens_per_day, quota_blocks, budget_milli_usd, budget_blocks, suspended, version) FROM stdin;
\.


--
-- Data for Name: usage_adjustments; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.usage_adjustments (mutation_id, request) FROM stdin;
90ad7c52-2563-4891-a21e-14d04f7236bc	{"actor": "system:bootstrap", "comment": "before adoption", "micro_usd": 5000000, "mutation_id": "90ad7c52-2563-4891-a21e-14d04f7236bc", "release_forfeited": false, "team": "research"}
\.


--
-- Data for Name: usage_days; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.usage_days (day, team, model, requests, input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, tokens, micro_usd, estimated_micro_usd, estimated_tokens) FROM stdin;
2026-12-25	support	small-1	1	0	0	0	0	70	700	0	0
2026-12-25	research	large-1	4	200	18000	1600	400	34205	2592500	162500	14000
\.


--
-- Data for Name: usage_leases; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.usage_leases (team, dimension, period, boot_id, epoch, sequence, used, held, expires_at) FROM stdin;
support	budget	2026-12	24b244c36348f5eb8017b8e2	0	0	0	100000	2026-12-25 12:00:30+00
\.


--
-- Data for Name: usage_records; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.usage_records (day, team, user_name, model, requests, input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, tokens, micro_usd, estimated_micro_usd, estimated_tokens) FROM stdin;
2026-12-25	support	ann	small-1	1	0	0	0	0	70	700	0	0
2026-12-25	research	lee	large-1	1	0	0	0	0	5	2400000	0	0
2026-12-25	research	kim	large-1	3	200	18000	1600	400	34200	192500	162500	14000
\.


--
-- Data for Name: usage_totals; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.usage_totals (team, dimension, period, spent, estimated, adjusted, limit_value, limit_blocks) FROM stdin;
support	tokensPerDay	2026-12-25	70	0	0	0	f
support	budget	2026-12	700	0	0	100000000	t
research	budget	2026-12	7592500	162500	5000000	0	f
research	tokensPerDay	2026-12-25	16205	14000	0	0	f
\.


--
-- Name: audit_id_seq; Type: SEQUENCE SET; Schema: pdp; Owner: -
--

SELECT pg_catalog.setval('pdp.audit_id_seq', 4, true);


--
-- Name: overrides_id_seq; Type: SEQUENCE SET; Schema: pdp; Owner: -
--

SELECT pg_catalog.setval('pdp.overrides_id_seq', 2, true);


--
-- Name: alerts alerts_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.alerts
    ADD CONSTRAINT alerts_pkey PRIMARY KEY (id);


--
-- Name: audit audit_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);


--
-- Name: counter_buckets counter_buckets_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.counter_buckets
    ADD CONSTRAINT counter_buckets_pkey PRIMARY KEY (scope, dimension);


--
-- Name: counter_leases counter_leases_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.counter_leases
    ADD CONSTRAINT counter_leases_pkey PRIMARY KEY (period, scope, dimension, boot_id);


--
-- Name: counter_totals counter_totals_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.counter_totals
    ADD CONSTRAINT counter_totals_pkey PRIMARY KEY (period, scope, dimension);


--
-- Name: database_roles database_roles_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.database_roles
    ADD CONSTRAINT database_roles_pkey PRIMARY KEY (name);


--
-- Name: lease_holders lease_holders_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.lease_holders
    ADD CONSTRAINT lease_holders_pkey PRIMARY KEY (boot_id);


--
-- Name: overrides overrides_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.overrides
    ADD CONSTRAINT overrides_pkey PRIMARY KEY (id);


--
-- Name: parked_charges parked_charges_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.parked_charges
    ADD CONSTRAINT parked_charges_pkey PRIMARY KEY (reference);


--
-- Name: platform_settings platform_settings_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.platform_settings
    ADD CONSTRAINT platform_settings_pkey PRIMARY KEY (family);


--
-- Name: projects projects_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.projects
    ADD CONSTRAINT projects_pkey PRIMARY KEY (id);


--
-- Name: rate_buckets rate_buckets_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.rate_buckets
    ADD CONSTRAINT rate_buckets_pkey PRIMARY KEY (team, dimension);


--
-- Name: reading_clears reading_clears_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.reading_clears
    ADD CONSTRAINT reading_clears_pkey PRIMARY KEY (credential);


--
-- Name: readings readings_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.readings
    ADD CONSTRAINT readings_pkey PRIMARY KEY (credential, window_name);


--
-- Name: role_bindings role_bindings_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.role_bindings
    ADD CONSTRAINT role_bindings_pkey PRIMARY KEY (project, subject_type, subject_id, version);


--
-- Name: schema_migrations schema_migrations_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.schema_migrations
    ADD CONSTRAINT schema_migrations_pkey PRIMARY KEY (version);


--
-- Name: serving_active serving_active_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.serving_active
    ADD CONSTRAINT serving_active_pkey PRIMARY KEY (id);


--
-- Name: serving_revisions serving_revisions_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.serving_revisions
    ADD CONSTRAINT serving_revisions_pkey PRIMARY KEY (revision);


--
-- Name: sidecars sidecars_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.sidecars
    ADD CONSTRAINT sidecars_pkey PRIMARY KEY (boot_id);


--
-- Name: spent_counters spent_counters_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.spent_counters
    ADD CONSTRAINT spent_counters_pkey PRIMARY KEY (counter);


--
-- Name: teams teams_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.teams
    ADD CONSTRAINT teams_pkey PRIMARY KEY (name);


--
-- Name: usage_adjustments usage_adjustments_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.usage_adjustments
    ADD CONSTRAINT usage_adjustments_pkey PRIMARY KEY (mutation_id);


--
-- Name: usage_days usage_days_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.usage_days
    ADD CONSTRAINT usage_days_pkey PRIMARY KEY (day, team, model);


--
-- Name: usage_leases usage_leases_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.usage_leases
    ADD CONSTRAINT usage_leases_pkey PRIMARY KEY (period, team, dimension, boot_id);


--
-- Name: usage_records usage_records_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.usage_records
    ADD CONSTRAINT usage_records_pkey PRIMARY KEY (day, team, user_name, model);


--
-- Name: usage_totals usage_totals_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.usage_totals
    ADD CONSTRAINT usage_totals_pkey PRIMARY KEY (period, team, dimension);


--
-- Name: alerts_waiting; Type: INDEX; Schema: pdp; Owner: -
--

CREATE INDEX alerts_waiting ON pdp.alerts USING btree (receiver, due_at) WHERE (delivered_at IS NULL);


--
-- Name: audit_by_actor; Type: INDEX; Schema: pdp; Owner: -
--

CREATE INDEX audit_by_actor ON pdp.audit USING btree (actor, id);


--
-- Name: audit_by_target; Type: INDEX; Schema: pdp; Owner: -
--

CREATE INDEX audit_by_target ON pdp.audit USING btree (target, id);


--
-- Name: overrides_by_end; Type: INDEX; Schema: pdp; Owner: -
--

CREATE INDEX overrides_by_end ON pdp.overrides USING btree (ends_at);


--
-- Name: role_bindings_by_mutation; Type: INDEX; Schema: pdp; Owner: -
--

CREATE UNIQUE INDEX role_bindings_by_mutation ON pdp.role_bindings USING btree (project, mutation_id);


--
-- Name: usage_leases_holding; Type: INDEX; Schema: pdp; Owner: -
--

CREATE INDEX usage_leases_holding ON pdp.usage_leases USING btree (period, team, dimension) WHERE (held > 0);


--
-- Name: usage_records_by_team; Type: INDEX; Schema: pdp; Owner: -
--

CREATE INDEX usage_records_by_team ON pdp.usage_records USING btree (team, day);


--
-- Name: usage_records_by_user; Type: INDEX; Schema: pdp; Owner: -
--

CREATE INDEX usage_records_by_user ON pdp.usage_records USING btree (user_name, day);


--
-- Name: role_bindings role_bindings_project; Type: FK CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.role_bindings
    ADD CONSTRAINT role_bindings_project FOREIGN KEY (project) REFERENCES pdp.projects(id);


--
-- Name: serving_active serving_active_revision; Type: FK CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.serving_active
    ADD CONSTRAINT serving_active_revision FOREIGN KEY (revision) REFERENCES pdp.serving_revisions(revision);


--
-- PostgreSQL database dump complete
--

\unrestrict KOrpavR4G3Pkaq7yNFhZ4oxZSm9rtea6Gtw9mHCN3L7eWzC1dDTvPhjRGaweQsy

