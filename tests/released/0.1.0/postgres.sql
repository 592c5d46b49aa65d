--
-- PostgreSQL database dump
--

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
-- Name: database_roles; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.database_roles (
    name text NOT NULL,
    kind text NOT NULL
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
-- Name: usage_totals; Type: TABLE; Schema: pdp; Owner: -
--

CREATE TABLE pdp.usage_totals (
    team text NOT NULL,
    dimension text NOT NULL,
    period text NOT NULL,
    spent bigint NOT NULL,
    CONSTRAINT usage_totals_dimension CHECK ((dimension = ANY (ARRAY['budget'::text, 'tokensPerDay'::text])))
);


--
-- Data for Name: audit; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.audit (id, at, actor, action, target, before, after) FROM stdin;
1	2026-12-25 17:03:03.026155+00	system:bootstrap	team.put	team:research	null	{"budget_blocks": true, "budget_milli_usd": 500000, "name": "research", "quota_blocks": false, "rpm": 600, "suspended": false, "tokens_per_day": 2000000, "tpm": 900000, "version": 1}
2	2026-12-25 17:03:03.063574+00	system:bootstrap	team.put	team:café	null	{"budget_blocks": true, "budget_milli_usd": null, "name": "caf\\u00e9", "quota_blocks": true, "rpm": null, "suspended": true, "tokens_per_day": null, "tpm": null, "version": 1}
3	2026-12-25 17:03:03.084782+00	system:bootstrap	caps.update	usage_caps	{"five_hour_pct": null, "week_pct": null}	{"five_hour_pct": 80, "week_pct": 0}
4	2026-12-25 17:03:03.120248+00	system:bootstrap	readings.clear	credential:spare	{"windows": []}	null
5	2026-12-25 17:03:03.162138+00	system:bootstrap	config.apply	serving	{"overrides": {}, "revision": 0}	{"overrides": {"max_batch_size": 500}, "revision": 1}
6	2026-12-25 17:03:03.192112+00	system:bootstrap	config.apply	serving	{"overrides": {"max_batch_size": 500}, "revision": 1}	{"overrides": {"budget_warn_percent": 90, "decision_log_percent": 0, "max_batch_size": 200, "reading_trust_seconds": 9000, "undated_reading_seconds": 1800}, "revision": 2}
7	2026-12-25 17:03:03.212979+00	system:bootstrap	project.create	project:old	null	{"archived": false, "id": "old", "version": 1}
8	2026-12-25 17:03:03.251951+00	system:bootstrap	role.grant	project:old	null	{"role": "owner", "subject": "user:kim", "version": 1}
9	2026-12-25 17:03:03.276213+00	system:bootstrap	project.archive	project:old	{"archived": false, "id": "old", "version": 1}	{"archived": true, "id": "old", "version": 2}
10	2026-12-25 17:03:03.299014+00	system:bootstrap	role.grant	project:default	null	{"role": "admin", "subject": "user:kim", "version": 1}
11	2026-12-25 17:03:03.315239+00	system:bootstrap	role.grant	project:default	null	{"role": "operator", "subject": "api_app:shop", "version": 1}
12	2026-12-25 17:03:03.340805+00	system:bootstrap	role.grant	project:default	null	{"role": "viewer", "subject": "mcp_client:ide", "version": 1}
13	2026-12-25 17:03:03.355937+00	system:bootstrap	role.grant	project:default	null	{"role": "operator", "subject": "agent:builder", "version": 1}
14	2026-12-25 17:03:03.373582+00	system:bootstrap	role.grant	project:default	null	{"role": "owner", "subject": "system:cron", "version": 1}
15	2026-12-25 17:03:03.392343+00	system:bootstrap	role.grant	project:default	null	{"role": "operator", "subject": "worker:w1", "version": 1}
16	2026-12-25 17:03:03.4123+00	system:bootstrap	role.revoke	project:default	{"role": "operator", "subject": "worker:w1", "version": 1}	{"role": null, "subject": "worker:w1", "version": 2}
17	2026-12-25 17:03:04.336603+00	system:bootstrap	usage.adjust	team:research	{"day_tokens": 1200, "forfeited_micro_usd": 0, "leased_micro_usd": 0, "month_micro_usd": 30000, "team": "research"}	{"comment": "before adoption", "day_tokens": 1200, "forfeited_micro_usd": 0, "leased_micro_usd": 0, "month_micro_usd": 5030000, "team": "research"}
\.


--
-- Data for Name: database_roles; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.database_roles (name, kind) FROM stdin;
pdp_runtime	runtime
pdp_sidecar	sidecar
\.


--
-- Data for Name: platform_settings; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.platform_settings (family, document) FROM stdin;
usage_caps	{"five_hour_pct": 80, "week_pct": 0}
\.


--
-- Data for Name: projects; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.projects (id, archived, version, created_at, updated_at) FROM stdin;
old	t	2	2026-12-25 17:03:03.2043+00	2026-12-25 17:03:03.272076+00
default	f	1	2026-12-25 17:03:02.621832+00	2026-12-25 17:03:02.621832+00
\.


--
-- Data for Name: rate_buckets; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.rate_buckets (team, dimension, level, updated_at) FROM stdin;
research	rpm	119	2026-12-25 17:03:04.367717+00
research	tpm	399999	2026-12-25 17:03:04.367717+00
\.


--
-- Data for Name: reading_clears; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.reading_clears (credential, cleared_at) FROM stdin;
spare	2026-12-25 12:00:00+00
\.


--
-- Data for Name: readings; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.readings (credential, window_name, utilization, rejected, resets_at, observed_at) FROM stdin;
main	five_hour	0.85	f	2026-12-25 13:00:00+00	2026-12-25 12:00:00+00
main	seven_day	\N	t	\N	2026-12-25 12:00:00+00
\.


--
-- Data for Name: role_bindings; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.role_bindings (project, subject_type, subject_id, version, role, revoked, mutation_id, changed_by, first_bound_at, created_at) FROM stdin;
old	user	kim	1	owner	f	m-0	system:bootstrap	2026-12-25 17:03:03.245076+00	2026-12-25 17:03:03.245076+00
default	user	kim	1	admin	f	m-1	system:bootstrap	2026-12-25 17:03:03.296159+00	2026-12-25 17:03:03.296159+00
default	api_app	shop	1	operator	f	m-2	system:bootstrap	2026-12-25 17:03:03.313784+00	2026-12-25 17:03:03.313784+00
default	mcp_client	ide	1	viewer	f	m-3	system:bootstrap	2026-12-25 17:03:03.339586+00	2026-12-25 17:03:03.339586+00
default	agent	builder	1	operator	f	m-4	system:bootstrap	2026-12-25 17:03:03.353309+00	2026-12-25 17:03:03.353309+00
default	system	cron	1	owner	f	m-5	system:bootstrap	2026-12-25 17:03:03.372293+00	2026-12-25 17:03:03.372293+00
default	worker	w1	1	operator	f	m-6	system:bootstrap	2026-12-25 17:03:03.385928+00	2026-12-25 17:03:03.385928+00
default	worker	w1	2	\N	t	m-7	system:bootstrap	2026-12-25 17:03:03.385928+00	2026-12-25 17:03:03.405351+00
\.


--
-- Data for Name: schema_migrations; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.schema_migrations (version, name, checksum, capabilities, oldest_compatible, shape, grants, applied_at) FROM stdin;
1	state	3d25dd09fc581dcd592303e6d193a70b6a1b02a6e0e03bdab5d90eb58dbef5b3	["teams", "usage_caps", "readings", "audit"]	1	{"CHECK readings_utilization": "readings CHECK (((utilization >= (0)::double precision) AND (utilization <= (2)::double precision)))", "CHECK teams_budget": "teams CHECK (((budget_milli_usd > 0) AND (budget_milli_usd <= '9223372036854775'::bigint)))", "CHECK teams_name": "teams CHECK (((length(name) >= 1) AND (length(name) <= 255)))", "CHECK teams_rpm": "teams CHECK ((rpm > 0))", "CHECK teams_tokens_per_day": "teams CHECK ((tokens_per_day > 0))", "CHECK teams_tpm": "teams CHECK ((tpm > 0))", "CHECK teams_version": "teams CHECK ((version > 0))", "column audit.action": "text t ", "column audit.actor": "text t ", "column audit.after": "text t ", "column audit.at": "timestamp with time zone t ", "column audit.before": "text t ", "column audit.id": "bigint t a", "column audit.target": "text t ", "column database_roles.kind": "text t ", "column database_roles.name": "text t ", "column platform_settings.document": "text t ", "column platform_settings.family": "text t ", "column reading_clears.cleared_at": "timestamp with time zone t ", "column reading_clears.credential": "text t ", "column readings.credential": "text t ", "column readings.observed_at": "timestamp with time zone t ", "column readings.rejected": "boolean t ", "column readings.resets_at": "timestamp with time zone f ", "column readings.utilization": "double precision f ", "column readings.window_name": "text t ", "column schema_migrations.applied_at": "timestamp with time zone t ", "column schema_migrations.capabilities": "text t ", "column schema_migrations.checksum": "text t ", "column schema_migrations.grants": "text t ", "column schema_migrations.name": "text t ", "column schema_migrations.oldest_compatible": "integer t ", "column schema_migrations.shape": "text t ", "column schema_migrations.version": "integer t ", "column teams.budget_blocks": "boolean t ", "column teams.budget_milli_usd": "bigint f ", "column teams.name": "text t ", "column teams.quota_blocks": "boolean t ", "column teams.rpm": "bigint f ", "column teams.suspended": "boolean t ", "column teams.tokens_per_day": "bigint f ", "column teams.tpm": "bigint f ", "column teams.version": "bigint t ", "constraint audit_pkey": "audit PRIMARY KEY (id)", "constraint database_roles_pkey": "database_roles PRIMARY KEY (name)", "constraint platform_settings_pkey": "platform_settings PRIMARY KEY (family)", "constraint reading_clears_pkey": "reading_clears PRIMARY KEY (credential)", "constraint readings_pkey": "readings PRIMARY KEY (credential, window_name)", "constraint schema_migrations_pkey": "schema_migrations PRIMARY KEY (version)", "constraint teams_pkey": "teams PRIMARY KEY (name)", "index audit_by_actor": "CREATE INDEX audit_by_actor ON pdp.audit USING btree (actor, id) t", "index audit_by_target": "CREATE INDEX audit_by_target ON pdp.audit USING btree (target, id) t", "index audit_pkey": "CREATE UNIQUE INDEX audit_pkey ON pdp.audit USING btree (id) t", "index database_roles_pkey": "CREATE UNIQUE INDEX database_roles_pkey ON pdp.database_roles USING btree (name) t", "index platform_settings_pkey": "CREATE UNIQUE INDEX platform_settings_pkey ON pdp.platform_settings USING btree (family) t", "index reading_clears_pkey": "CREATE UNIQUE INDEX reading_clears_pkey ON pdp.reading_clears USING btree (credential) t", "index readings_pkey": "CREATE UNIQUE INDEX readings_pkey ON pdp.readings USING btree (credential, window_name) t", "index schema_migrations_pkey": "CREATE UNIQUE INDEX schema_migrations_pkey ON pdp.schema_migrations USING btree (version) t", "index teams_pkey": "CREATE UNIQUE INDEX teams_pkey ON pdp.teams USING btree (name) t", "table audit": "r p f f", "table database_roles": "r p f f", "table platform_settings": "r p f f", "table reading_clears": "r p f f", "table readings": "r p f f", "table schema_migrations": "r p f f", "table teams": "r p f f"}	{"audit": ["SELECT INSERT", ""], "database_roles": ["SELECT", "SELECT"], "platform_settings": ["SELECT INSERT UPDATE", "SELECT"], "reading_clears": ["SELECT INSERT UPDATE DELETE", "SELECT"], "readings": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "schema_migrations": ["SELECT", "SELECT"], "teams": ["SELECT INSERT UPDATE DELETE", "SELECT"]}	2026-12-25 17:03:02.698279+00
2	serving	929a2e91092225dba71faa6f5298848f49671a31dcf59a56cb7459ad8ffd64c2	["serving_configuration"]	1	{"CHECK readings_utilization": "readings CHECK (((utilization >= (0)::double precision) AND (utilization <= (2)::double precision)))", "CHECK serving_active_one_row": "serving_active CHECK ((id = 1))", "CHECK serving_revisions_positive": "serving_revisions CHECK ((revision > 0))", "CHECK teams_budget": "teams CHECK (((budget_milli_usd > 0) AND (budget_milli_usd <= '9223372036854775'::bigint)))", "CHECK teams_name": "teams CHECK (((length(name) >= 1) AND (length(name) <= 255)))", "CHECK teams_rpm": "teams CHECK ((rpm > 0))", "CHECK teams_tokens_per_day": "teams CHECK ((tokens_per_day > 0))", "CHECK teams_tpm": "teams CHECK ((tpm > 0))", "CHECK teams_version": "teams CHECK ((version > 0))", "column audit.action": "text t ", "column audit.actor": "text t ", "column audit.after": "text t ", "column audit.at": "timestamp with time zone t ", "column audit.before": "text t ", "column audit.id": "bigint t a", "column audit.target": "text t ", "column database_roles.kind": "text t ", "column database_roles.name": "text t ", "column platform_settings.document": "text t ", "column platform_settings.family": "text t ", "column reading_clears.cleared_at": "timestamp with time zone t ", "column reading_clears.credential": "text t ", "column readings.credential": "text t ", "column readings.observed_at": "timestamp with time zone t ", "column readings.rejected": "boolean t ", "column readings.resets_at": "timestamp with time zone f ", "column readings.utilization": "double precision f ", "column readings.window_name": "text t ", "column schema_migrations.applied_at": "timestamp with time zone t ", "column schema_migrations.capabilities": "text t ", "column schema_migrations.checksum": "text t ", "column schema_migrations.grants": "text t ", "column schema_migrations.name": "text t ", "column schema_migrations.oldest_compatible": "integer t ", "column schema_migrations.shape": "text t ", "column schema_migrations.version": "integer t ", "column serving_active.id": "integer t ", "column serving_active.revision": "bigint f ", "column serving_revisions.actor": "text t ", "column serving_revisions.comment": "text t ", "column serving_revisions.created_at": "timestamp with time zone t ", "column serving_revisions.overrides": "text t ", "column serving_revisions.revision": "bigint t ", "column teams.budget_blocks": "boolean t ", "column teams.budget_milli_usd": "bigint f ", "column teams.name": "text t ", "column teams.quota_blocks": "boolean t ", "column teams.rpm": "bigint f ", "column teams.suspended": "boolean t ", "column teams.tokens_per_day": "bigint f ", "column teams.tpm": "bigint f ", "column teams.version": "bigint t ", "constraint audit_pkey": "audit PRIMARY KEY (id)", "constraint database_roles_pkey": "database_roles PRIMARY KEY (name)", "constraint platform_settings_pkey": "platform_settings PRIMARY KEY (family)", "constraint reading_clears_pkey": "reading_clears PRIMARY KEY (credential)", "constraint readings_pkey": "readings PRIMARY KEY (credential, window_name)", "constraint schema_migrations_pkey": "schema_migrations PRIMARY KEY (version)", "constraint serving_active_pkey": "serving_active PRIMARY KEY (id)", "constraint serving_revisions_pkey": "serving_revisions PRIMARY KEY (revision)", "constraint teams_pkey": "teams PRIMARY KEY (name)", "foreign key serving_active_revision": "serving_active FOREIGN KEY (revision) REFERENCES serving_revisions(revision)", "index audit_by_actor": "CREATE INDEX audit_by_actor ON pdp.audit USING btree (actor, id) t", "index audit_by_target": "CREATE INDEX audit_by_target ON pdp.audit USING btree (target, id) t", "index audit_pkey": "CREATE UNIQUE INDEX audit_pkey ON pdp.audit USING btree (id) t", "index database_roles_pkey": "CREATE UNIQUE INDEX database_roles_pkey ON pdp.database_roles USING btree (name) t", "index platform_settings_pkey": "CREATE UNIQUE INDEX platform_settings_pkey ON pdp.platform_settings USING btree (family) t", "index reading_clears_pkey": "CREATE UNIQUE INDEX reading_clears_pkey ON pdp.reading_clears USING btree (credential) t", "index readings_pkey": "CREATE UNIQUE INDEX readings_pkey ON pdp.readings USING btree (credential, window_name) t", "index schema_migrations_pkey": "CREATE UNIQUE INDEX schema_migrations_pkey ON pdp.schema_migrations USING btree (version) t", "index serving_active_pkey": "CREATE UNIQUE INDEX serving_active_pkey ON pdp.serving_active USING btree (id) t", "index serving_revisions_pkey": "CREATE UNIQUE INDEX serving_revisions_pkey ON pdp.serving_revisions USING btree (revision) t", "index teams_pkey": "CREATE UNIQUE INDEX teams_pkey ON pdp.teams USING btree (name) t", "table audit": "r p f f", "table database_roles": "r p f f", "table platform_settings": "r p f f", "table reading_clears": "r p f f", "table readings": "r p f f", "table schema_migrations": "r p f f", "table serving_active": "r p f f", "table serving_revisions": "r p f f", "table teams": "r p f f"}	{"audit": ["SELECT INSERT", ""], "database_roles": ["SELECT", "SELECT"], "platform_settings": ["SELECT INSERT UPDATE", "SELECT"], "reading_clears": ["SELECT INSERT UPDATE DELETE", "SELECT"], "readings": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "schema_migrations": ["SELECT", "SELECT"], "serving_active": ["SELECT UPDATE", "SELECT"], "serving_revisions": ["SELECT INSERT", "SELECT"], "teams": ["SELECT INSERT UPDATE DELETE", "SELECT"]}	2026-12-25 17:03:02.722445+00
3	projects	c89014edd0946f8bb72c4c744597a574c0eaa9a72256f3e9dac8f98a7d76e33f	["project_roles"]	1	{"CHECK projects_id": "projects CHECK (((length(id) >= 1) AND (length(id) <= 128)))", "CHECK projects_time_order": "projects CHECK ((updated_at >= created_at))", "CHECK projects_version": "projects CHECK ((version > 0))", "CHECK readings_utilization": "readings CHECK (((utilization >= (0)::double precision) AND (utilization <= (2)::double precision)))", "CHECK role_bindings_mutation_id": "role_bindings CHECK (((length(mutation_id) >= 1) AND (length(mutation_id) <= 64)))", "CHECK role_bindings_role": "role_bindings CHECK ((role = ANY (ARRAY['viewer'::text, 'operator'::text, 'admin'::text, 'owner'::text])))", "CHECK role_bindings_state": "role_bindings CHECK (((revoked AND (role IS NULL)) OR ((NOT revoked) AND (role IS NOT NULL))))", "CHECK role_bindings_subject_id": "role_bindings CHECK (((length(subject_id) >= 1) AND (length(subject_id) <= 255)))", "CHECK role_bindings_subject_type": "role_bindings CHECK ((subject_type = ANY (ARRAY['user'::text, 'api_app'::text, 'mcp_client'::text, 'agent'::text, 'system'::text, 'worker'::text])))", "CHECK role_bindings_time_order": "role_bindings CHECK ((created_at >= first_bound_at))", "CHECK role_bindings_version": "role_bindings CHECK ((version > 0))", "CHECK serving_active_one_row": "serving_active CHECK ((id = 1))", "CHECK serving_revisions_positive": "serving_revisions CHECK ((revision > 0))", "CHECK teams_budget": "teams CHECK (((budget_milli_usd > 0) AND (budget_milli_usd <= '9223372036854775'::bigint)))", "CHECK teams_name": "teams CHECK (((length(name) >= 1) AND (length(name) <= 255)))", "CHECK teams_rpm": "teams CHECK ((rpm > 0))", "CHECK teams_tokens_per_day": "teams CHECK ((tokens_per_day > 0))", "CHECK teams_tpm": "teams CHECK ((tpm > 0))", "CHECK teams_version": "teams CHECK ((version > 0))", "column audit.action": "text t ", "column audit.actor": "text t ", "column audit.after": "text t ", "column audit.at": "timestamp with time zone t ", "column audit.before": "text t ", "column audit.id": "bigint t a", "column audit.target": "text t ", "column database_roles.kind": "text t ", "column database_roles.name": "text t ", "column platform_settings.document": "text t ", "column platform_settings.family": "text t ", "column projects.archived": "boolean t ", "column projects.created_at": "timestamp with time zone t ", "column projects.id": "text t ", "column projects.updated_at": "timestamp with time zone t ", "column projects.version": "integer t ", "column reading_clears.cleared_at": "timestamp with time zone t ", "column reading_clears.credential": "text t ", "column readings.credential": "text t ", "column readings.observed_at": "timestamp with time zone t ", "column readings.rejected": "boolean t ", "column readings.resets_at": "timestamp with time zone f ", "column readings.utilization": "double precision f ", "column readings.window_name": "text t ", "column role_bindings.changed_by": "text t ", "column role_bindings.created_at": "timestamp with time zone t ", "column role_bindings.first_bound_at": "timestamp with time zone t ", "column role_bindings.mutation_id": "text t ", "column role_bindings.project": "text t ", "column role_bindings.revoked": "boolean t ", "column role_bindings.role": "text f ", "column role_bindings.subject_id": "text t ", "column role_bindings.subject_type": "text t ", "column role_bindings.version": "integer t ", "column schema_migrations.applied_at": "timestamp with time zone t ", "column schema_migrations.capabilities": "text t ", "column schema_migrations.checksum": "text t ", "column schema_migrations.grants": "text t ", "column schema_migrations.name": "text t ", "column schema_migrations.oldest_compatible": "integer t ", "column schema_migrations.shape": "text t ", "column schema_migrations.version": "integer t ", "column serving_active.id": "integer t ", "column serving_active.revision": "bigint f ", "column serving_revisions.actor": "text t ", "column serving_revisions.comment": "text t ", "column serving_revisions.created_at": "timestamp with time zone t ", "column serving_revisions.overrides": "text t ", "column serving_revisions.revision": "bigint t ", "column teams.budget_blocks": "boolean t ", "column teams.budget_milli_usd": "bigint f ", "column teams.name": "text t ", "column teams.quota_blocks": "boolean t ", "column teams.rpm": "bigint f ", "column teams.suspended": "boolean t ", "column teams.tokens_per_day": "bigint f ", "column teams.tpm": "bigint f ", "column teams.version": "bigint t ", "constraint audit_pkey": "audit PRIMARY KEY (id)", "constraint database_roles_pkey": "database_roles PRIMARY KEY (name)", "constraint platform_settings_pkey": "platform_settings PRIMARY KEY (family)", "constraint projects_pkey": "projects PRIMARY KEY (id)", "constraint reading_clears_pkey": "reading_clears PRIMARY KEY (credential)", "constraint readings_pkey": "readings PRIMARY KEY (credential, window_name)", "constraint role_bindings_pkey": "role_bindings PRIMARY KEY (project, subject_type, subject_id, version)", "constraint schema_migrations_pkey": "schema_migrations PRIMARY KEY (version)", "constraint serving_active_pkey": "serving_active PRIMARY KEY (id)", "constraint serving_revisions_pkey": "serving_revisions PRIMARY KEY (revision)", "constraint teams_pkey": "teams PRIMARY KEY (name)", "foreign key role_bindings_project": "role_bindings FOREIGN KEY (project) REFERENCES projects(id)", "foreign key serving_active_revision": "serving_active FOREIGN KEY (revision) REFERENCES serving_revisions(revision)", "index audit_by_actor": "CREATE INDEX audit_by_actor ON pdp.audit USING btree (actor, id) t", "index audit_by_target": "CREATE INDEX audit_by_target ON pdp.audit USING btree (target, id) t", "index audit_pkey": "CREATE UNIQUE INDEX audit_pkey ON pdp.audit USING btree (id) t", "index database_roles_pkey": "CREATE UNIQUE INDEX database_roles_pkey ON pdp.database_roles USING btree (name) t", "index platform_settings_pkey": "CREATE UNIQUE INDEX platform_settings_pkey ON pdp.platform_settings USING btree (family) t", "index projects_pkey": "CREATE UNIQUE INDEX projects_pkey ON pdp.projects USING btree (id) t", "index reading_clears_pkey": "CREATE UNIQUE INDEX reading_clears_pkey ON pdp.reading_clears USING btree (credential) t", "index readings_pkey": "CREATE UNIQUE INDEX readings_pkey ON pdp.readings USING btree (credential, window_name) t", "index role_bindings_by_mutation": "CREATE UNIQUE INDEX role_bindings_by_mutation ON pdp.role_bindings USING btree (project, mutation_id) t", "index role_bindings_pkey": "CREATE UNIQUE INDEX role_bindings_pkey ON pdp.role_bindings USING btree (project, subject_type, subject_id, version) t", "index schema_migrations_pkey": "CREATE UNIQUE INDEX schema_migrations_pkey ON pdp.schema_migrations USING btree (version) t", "index serving_active_pkey": "CREATE UNIQUE INDEX serving_active_pkey ON pdp.serving_active USING btree (id) t", "index serving_revisions_pkey": "CREATE UNIQUE INDEX serving_revisions_pkey ON pdp.serving_revisions USING btree (revision) t", "index teams_pkey": "CREATE UNIQUE INDEX teams_pkey ON pdp.teams USING btree (name) t", "table audit": "r p f f", "table database_roles": "r p f f", "table platform_settings": "r p f f", "table projects": "r p f f", "table reading_clears": "r p f f", "table readings": "r p f f", "table role_bindings": "r p f f", "table schema_migrations": "r p f f", "table serving_active": "r p f f", "table serving_revisions": "r p f f", "table teams": "r p f f"}	{"audit": ["SELECT INSERT", ""], "database_roles": ["SELECT", "SELECT"], "platform_settings": ["SELECT INSERT UPDATE", "SELECT"], "projects": ["SELECT INSERT UPDATE", "SELECT"], "reading_clears": ["SELECT INSERT UPDATE DELETE", "SELECT"], "readings": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "role_bindings": ["SELECT INSERT", "SELECT"], "schema_migrations": ["SELECT", "SELECT"], "serving_active": ["SELECT UPDATE", "SELECT"], "serving_revisions": ["SELECT INSERT", "SELECT"], "teams": ["SELECT INSERT UPDATE DELETE", "SELECT"]}	2026-12-25 17:03:02.756076+00
4	metering	75dfb702a21f41901a5f660b1f4041e23bf2caee4cf5707a485ca4e4b71e01a0	["metering"]	1	{"CHECK projects_id": "projects CHECK (((length(id) >= 1) AND (length(id) <= 128)))", "CHECK projects_time_order": "projects CHECK ((updated_at >= created_at))", "CHECK projects_version": "projects CHECK ((version > 0))", "CHECK rate_buckets_dimension": "rate_buckets CHECK ((dimension = ANY (ARRAY['rpm'::text, 'tpm'::text])))", "CHECK readings_utilization": "readings CHECK (((utilization >= (0)::double precision) AND (utilization <= (2)::double precision)))", "CHECK role_bindings_mutation_id": "role_bindings CHECK (((length(mutation_id) >= 1) AND (length(mutation_id) <= 64)))", "CHECK role_bindings_role": "role_bindings CHECK ((role = ANY (ARRAY['viewer'::text, 'operator'::text, 'admin'::text, 'owner'::text])))", "CHECK role_bindings_state": "role_bindings CHECK (((revoked AND (role IS NULL)) OR ((NOT revoked) AND (role IS NOT NULL))))", "CHECK role_bindings_subject_id": "role_bindings CHECK (((length(subject_id) >= 1) AND (length(subject_id) <= 255)))", "CHECK role_bindings_subject_type": "role_bindings CHECK ((subject_type = ANY (ARRAY['user'::text, 'api_app'::text, 'mcp_client'::text, 'agent'::text, 'system'::text, 'worker'::text])))", "CHECK role_bindings_time_order": "role_bindings CHECK ((created_at >= first_bound_at))", "CHECK role_bindings_version": "role_bindings CHECK ((version > 0))", "CHECK serving_active_one_row": "serving_active CHECK ((id = 1))", "CHECK serving_revisions_positive": "serving_revisions CHECK ((revision > 0))", "CHECK teams_budget": "teams CHECK (((budget_milli_usd > 0) AND (budget_milli_usd <= '9223372036854775'::bigint)))", "CHECK teams_name": "teams CHECK (((length(name) >= 1) AND (length(name) <= 255)))", "CHECK teams_rpm": "teams CHECK ((rpm > 0))", "CHECK teams_tokens_per_day": "teams CHECK ((tokens_per_day > 0))", "CHECK teams_tpm": "teams CHECK ((tpm > 0))", "CHECK teams_version": "teams CHECK ((version > 0))", "CHECK usage_adjustments_mutation_id": "usage_adjustments CHECK (((length(mutation_id) >= 1) AND (length(mutation_id) <= 64)))", "CHECK usage_leases_dimension": "usage_leases CHECK ((dimension = ANY (ARRAY['budget'::text, 'tokensPerDay'::text])))", "CHECK usage_leases_held": "usage_leases CHECK ((held >= 0))", "CHECK usage_totals_dimension": "usage_totals CHECK ((dimension = ANY (ARRAY['budget'::text, 'tokensPerDay'::text])))", "column audit.action": "text t ", "column audit.actor": "text t ", "column audit.after": "text t ", "column audit.at": "timestamp with time zone t ", "column audit.before": "text t ", "column audit.id": "bigint t a", "column audit.target": "text t ", "column database_roles.kind": "text t ", "column database_roles.name": "text t ", "column platform_settings.document": "text t ", "column platform_settings.family": "text t ", "column projects.archived": "boolean t ", "column projects.created_at": "timestamp with time zone t ", "column projects.id": "text t ", "column projects.updated_at": "timestamp with time zone t ", "column projects.version": "integer t ", "column rate_buckets.dimension": "text t ", "column rate_buckets.level": "double precision t ", "column rate_buckets.team": "text t ", "column rate_buckets.updated_at": "timestamp with time zone t ", "column reading_clears.cleared_at": "timestamp with time zone t ", "column reading_clears.credential": "text t ", "column readings.credential": "text t ", "column readings.observed_at": "timestamp with time zone t ", "column readings.rejected": "boolean t ", "column readings.resets_at": "timestamp with time zone f ", "column readings.utilization": "double precision f ", "column readings.window_name": "text t ", "column role_bindings.changed_by": "text t ", "column role_bindings.created_at": "timestamp with time zone t ", "column role_bindings.first_bound_at": "timestamp with time zone t ", "column role_bindings.mutation_id": "text t ", "column role_bindings.project": "text t ", "column role_bindings.revoked": "boolean t ", "column role_bindings.role": "text f ", "column role_bindings.subject_id": "text t ", "column role_bindings.subject_type": "text t ", "column role_bindings.version": "integer t ", "column schema_migrations.applied_at": "timestamp with time zone t ", "column schema_migrations.capabilities": "text t ", "column schema_migrations.checksum": "text t ", "column schema_migrations.grants": "text t ", "column schema_migrations.name": "text t ", "column schema_migrations.oldest_compatible": "integer t ", "column schema_migrations.shape": "text t ", "column schema_migrations.version": "integer t ", "column serving_active.id": "integer t ", "column serving_active.revision": "bigint f ", "column serving_revisions.actor": "text t ", "column serving_revisions.comment": "text t ", "column serving_revisions.created_at": "timestamp with time zone t ", "column serving_revisions.overrides": "text t ", "column serving_revisions.revision": "bigint t ", "column teams.budget_blocks": "boolean t ", "column teams.budget_milli_usd": "bigint f ", "column teams.name": "text t ", "column teams.quota_blocks": "boolean t ", "column teams.rpm": "bigint f ", "column teams.suspended": "boolean t ", "column teams.tokens_per_day": "bigint f ", "column teams.tpm": "bigint f ", "column teams.version": "bigint t ", "column usage_adjustments.mutation_id": "text t ", "column usage_adjustments.request": "text t ", "column usage_leases.boot_id": "text t ", "column usage_leases.dimension": "text t ", "column usage_leases.epoch": "bigint t ", "column usage_leases.expires_at": "timestamp with time zone t ", "column usage_leases.held": "bigint t ", "column usage_leases.period": "text t ", "column usage_leases.sequence": "bigint t ", "column usage_leases.team": "text t ", "column usage_leases.used": "bigint t ", "column usage_totals.dimension": "text t ", "column usage_totals.period": "text t ", "column usage_totals.spent": "bigint t ", "column usage_totals.team": "text t ", "constraint audit_pkey": "audit PRIMARY KEY (id)", "constraint database_roles_pkey": "database_roles PRIMARY KEY (name)", "constraint platform_settings_pkey": "platform_settings PRIMARY KEY (family)", "constraint projects_pkey": "projects PRIMARY KEY (id)", "constraint rate_buckets_pkey": "rate_buckets PRIMARY KEY (team, dimension)", "constraint reading_clears_pkey": "reading_clears PRIMARY KEY (credential)", "constraint readings_pkey": "readings PRIMARY KEY (credential, window_name)", "constraint role_bindings_pkey": "role_bindings PRIMARY KEY (project, subject_type, subject_id, version)", "constraint schema_migrations_pkey": "schema_migrations PRIMARY KEY (version)", "constraint serving_active_pkey": "serving_active PRIMARY KEY (id)", "constraint serving_revisions_pkey": "serving_revisions PRIMARY KEY (revision)", "constraint teams_pkey": "teams PRIMARY KEY (name)", "constraint usage_adjustments_pkey": "usage_adjustments PRIMARY KEY (mutation_id)", "constraint usage_leases_pkey": "usage_leases PRIMARY KEY (period, team, dimension, boot_id)", "constraint usage_totals_pkey": "usage_totals PRIMARY KEY (period, team, dimension)", "foreign key role_bindings_project": "role_bindings FOREIGN KEY (project) REFERENCES projects(id)", "foreign key serving_active_revision": "serving_active FOREIGN KEY (revision) REFERENCES serving_revisions(revision)", "index audit_by_actor": "CREATE INDEX audit_by_actor ON pdp.audit USING btree (actor, id) t", "index audit_by_target": "CREATE INDEX audit_by_target ON pdp.audit USING btree (target, id) t", "index audit_pkey": "CREATE UNIQUE INDEX audit_pkey ON pdp.audit USING btree (id) t", "index database_roles_pkey": "CREATE UNIQUE INDEX database_roles_pkey ON pdp.database_roles USING btree (name) t", "index platform_settings_pkey": "CREATE UNIQUE INDEX platform_settings_pkey ON pdp.platform_settings USING btree (family) t", "index projects_pkey": "CREATE UNIQUE INDEX projects_pkey ON pdp.projects USING btree (id) t", "index rate_buckets_pkey": "CREATE UNIQUE INDEX rate_buckets_pkey ON pdp.rate_buckets USING btree (team, dimension) t", "index reading_clears_pkey": "CREATE UNIQUE INDEX reading_clears_pkey ON pdp.reading_clears USING btree (credential) t", "index readings_pkey": "CREATE UNIQUE INDEX readings_pkey ON pdp.readings USING btree (credential, window_name) t", "index role_bindings_by_mutation": "CREATE UNIQUE INDEX role_bindings_by_mutation ON pdp.role_bindings USING btree (project, mutation_id) t", "index role_bindings_pkey": "CREATE UNIQUE INDEX role_bindings_pkey ON pdp.role_bindings USING btree (project, subject_type, subject_id, version) t", "index schema_migrations_pkey": "CREATE UNIQUE INDEX schema_migrations_pkey ON pdp.schema_migrations USING btree (version) t", "index serving_active_pkey": "CREATE UNIQUE INDEX serving_active_pkey ON pdp.serving_active USING btree (id) t", "index serving_revisions_pkey": "CREATE UNIQUE INDEX serving_revisions_pkey ON pdp.serving_revisions USING btree (revision) t", "index teams_pkey": "CREATE UNIQUE INDEX teams_pkey ON pdp.teams USING btree (name) t", "index usage_adjustments_pkey": "CREATE UNIQUE INDEX usage_adjustments_pkey ON pdp.usage_adjustments USING btree (mutation_id) t", "index usage_leases_pkey": "CREATE UNIQUE INDEX usage_leases_pkey ON pdp.usage_leases USING btree (period, team, dimension, boot_id) t", "index usage_totals_pkey": "CREATE UNIQUE INDEX usage_totals_pkey ON pdp.usage_totals USING btree (period, team, dimension) t", "table audit": "r p f f", "table database_roles": "r p f f", "table platform_settings": "r p f f", "table projects": "r p f f", "table rate_buckets": "r p f f", "table reading_clears": "r p f f", "table readings": "r p f f", "table role_bindings": "r p f f", "table schema_migrations": "r p f f", "table serving_active": "r p f f", "table serving_revisions": "r p f f", "table teams": "r p f f", "table usage_adjustments": "r p f f", "table usage_leases": "r p f f", "table usage_totals": "r p f f"}	{"audit": ["SELECT INSERT", ""], "database_roles": ["SELECT", "SELECT"], "platform_settings": ["SELECT INSERT UPDATE", "SELECT"], "projects": ["SELECT INSERT UPDATE", "SELECT"], "rate_buckets": ["SELECT INSERT UPDATE", "SELECT INSERT UPDATE"], "reading_clears": ["SELECT INSERT UPDATE DELETE", "SELECT"], "readings": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "role_bindings": ["SELECT INSERT", "SELECT"], "schema_migrations": ["SELECT", "SELECT"], "serving_active": ["SELECT UPDATE", "SELECT"], "serving_revisions": ["SELECT INSERT", "SELECT"], "teams": ["SELECT INSERT UPDATE DELETE", "SELECT"], "usage_adjustments": ["SELECT INSERT", ""], "usage_leases": ["SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"], "usage_totals": ["SELECT INSERT UPDATE", "SELECT INSERT UPDATE"]}	2026-12-25 17:03:02.797142+00
\.


--
-- Data for Name: serving_active; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.serving_active (id, revision) FROM stdin;
1	2
\.


--
-- Data for Name: serving_revisions; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.serving_revisions (revision, overrides, actor, created_at, comment) FROM stdin;
1	{"max_batch_size": 500}	system:bootstrap	2026-12-25 17:03:03.148409+00	first
2	{"budget_warn_percent": 90, "decision_log_percent": 0, "max_batch_size": 200, "reading_trust_seconds": 9000, "undated_reading_seconds": 1800}	system:bootstrap	2026-12-25 17:03:03.188229+00	all five
\.


--
-- Data for Name: teams; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.teams (name, rpm, tpm, tokens_per_day, quota_blocks, budget_milli_usd, budget_blocks, suspended, version) FROM stdin;
research	600	900000	2000000	f	500000	t	f	1
café	\N	\N	\N	t	\N	t	t	1
\.


--
-- Data for Name: usage_adjustments; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.usage_adjustments (mutation_id, request) FROM stdin;
adjust-1	{"actor": "system:bootstrap", "comment": "before adoption", "micro_usd": 5000000, "mutation_id": "adjust-1", "release_forfeited": false, "team": "research"}
\.


--
-- Data for Name: usage_leases; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.usage_leases (team, dimension, period, boot_id, epoch, sequence, used, held, expires_at) FROM stdin;
research	budget	2026-12	995f5c37efbf83139ba2f72c	1	2	30000	0	2026-12-25 17:03:33.498285+00
research	tokensPerDay	2026-12-25	995f5c37efbf83139ba2f72c	1	2	1200	0	2026-12-25 17:03:33.498285+00
research	budget	2026-12	68bfc03b00e53b4b6665f6bd	1	1	0	500001	2026-12-25 17:03:34.367717+00
research	tokensPerDay	2026-12-25	68bfc03b00e53b4b6665f6bd	1	1	0	0	2026-12-25 17:03:34.367717+00
\.


--
-- Data for Name: usage_totals; Type: TABLE DATA; Schema: pdp; Owner: -
--

COPY pdp.usage_totals (team, dimension, period, spent) FROM stdin;
research	budget	2026-12	5030000
research	tokensPerDay	2026-12-25	1200
\.


--
-- Name: audit_id_seq; Type: SEQUENCE SET; Schema: pdp; Owner: -
--

SELECT pg_catalog.setval('pdp.audit_id_seq', 17, true);


--
-- Name: audit audit_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);


--
-- Name: database_roles database_roles_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.database_roles
    ADD CONSTRAINT database_roles_pkey PRIMARY KEY (name);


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
-- Name: usage_leases usage_leases_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.usage_leases
    ADD CONSTRAINT usage_leases_pkey PRIMARY KEY (period, team, dimension, boot_id);


--
-- Name: usage_totals usage_totals_pkey; Type: CONSTRAINT; Schema: pdp; Owner: -
--

ALTER TABLE ONLY pdp.usage_totals
    ADD CONSTRAINT usage_totals_pkey PRIMARY KEY (period, team, dimension);


--
-- Name: audit_by_actor; Type: INDEX; Schema: pdp; Owner: -
--

CREATE INDEX audit_by_actor ON pdp.audit USING btree (actor, id);


--
-- Name: audit_by_target; Type: INDEX; Schema: pdp; Owner: -
--

CREATE INDEX audit_by_target ON pdp.audit USING btree (target, id);


--
-- Name: role_bindings_by_mutation; Type: INDEX; Schema: pdp; Owner: -
--

CREATE UNIQUE INDEX role_bindings_by_mutation ON pdp.role_bindings USING btree (project, mutation_id);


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

