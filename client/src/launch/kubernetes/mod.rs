//! Kubernetes, through `kubectl`, which knows every way of signing in. The workers are the pods of one
//! indexed Job, which replaces those that are lost.

mod manifests;
mod pod;
mod status;

use std::net::{Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;

use chipherd_model::Container;
use serde_json::{Value, json};
use tonic::transport::Uri;

use super::{Demand, Engine, Invitation, LaunchError, State, Survey, tool};

pub struct Options {
    /// The run's `--image`, which is the pod's.
    pub container: Option<Container>,
    /// The interpreter that fetches the worker.
    pub python: String,
    pub resources: Vec<(String, String)>,
    pub node_selectors: Vec<(String, String)>,
    pub template: Option<PathBuf>,
}

pub struct Kubernetes {
    /// Of the Job, and of all that goes with it.
    name: String,
    kubectl: Kubectl,
    demand: Demand,
    python: String,
    /// The user's part of the pods.
    template: Value,
    /// The Job's, once there is one.
    uid: String,
}

/// Its arguments, which choose the cluster and the namespace.
struct Kubectl(Vec<String>);

impl Kubectl {
    fn call(&self, args: &[&str], input: &str) -> Result<String, LaunchError> {
        tool::call(tool::command("kubectl").args(args).args(&self.0), input)
    }

    fn json(&self, args: &[&str], input: &str) -> Result<Value, LaunchError> {
        let said = self.call(&[args, &["--output=json"]].concat(), input)?;
        serde_json::from_str(&said)
            .map_err(|error| LaunchError::Garbled { program: "kubectl", said: error.to_string() })
    }

    fn create(&self, object: &Value) -> Result<Value, LaunchError> {
        self.json(&["create", "--filename=-"], &object.to_string())
    }

    /// The user's own arguments come later, and win.
    fn default_to(&mut self, flag: &str, value: &Value) {
        let value = value.as_str().filter(|it| !it.is_empty());
        self.0.splice(..0, value.map(|it| format!("{flag}={it}")));
    }
}

impl Kubernetes {
    pub fn new(demand: Demand, options: Options) -> Result<Self, LaunchError> {
        let mut kubectl = Kubectl(demand.args.clone());
        // The user may switch to another cluster while the run is going.
        let config = kubectl.json(&["config", "view"], "")?;
        kubectl.default_to("--context", &config["current-context"]);
        let written = match &options.template {
            Some(path) => {
                let file = format!("--filename={}", path.display());
                let read = kubectl.json(&["create", "--dry-run=client", &file], "");
                read.map_err(|why| LaunchError::Usage(format!("--pod-template: {why}")))?
            }
            None => json!({"kind": "Pod", "spec": {"containers": [{}]}}),
        };
        kubectl.default_to("--namespace", &written["metadata"]["namespace"]);
        let template = pod::template(&written, &options).map_err(LaunchError::Usage)?;
        let (name, python) = (super::fresh_name(), options.python);
        Ok(Self { name, kubectl, demand, python, template, uid: String::new() })
    }

    /// A quota or a policy that refuses the pods says so only in an event.
    fn why_no_pods(&self) -> Option<String> {
        let ours = format!("--field-selector=involvedObject.uid={},type=Warning", self.uid);
        let events = self.kubectl.json(&["get", "events", &ours], "").ok()?;
        status::words(events["items"].as_array()?.first()?)
    }

    fn objects(&self) -> Vec<String> {
        let service = manifests::needs_service(&self.template).then_some("service");
        ["job", "secret"]
            .into_iter()
            .chain(service)
            .map(|it| format!("{it}/{}", self.name))
            .collect()
    }
}

impl Engine for Kubernetes {
    fn workers(&self) -> u32 {
        self.demand.workers.unwrap_or(1)
    }

    /// The address from which this host reaches the API server.
    fn own_host(&self) -> Result<String, LaunchError> {
        let config = self.kubectl.json(&["config", "view", "--minify"], "");
        let server = match (config, std::env::var("KUBERNETES_SERVICE_HOST")) {
            (Ok(config), _) => config["clusters"][0]["cluster"]["server"]
                .as_str()
                .and_then(|it| Some(it.parse::<Uri>().ok()?.host()?.to_owned()))
                .unwrap_or_default(),
            (Err(_), Ok(inside_a_pod)) => inside_a_pod,
            (Err(error), _) => return Err(error),
        };
        let route = || {
            let mut addresses = (server.trim_matches(['[', ']']), 443).to_socket_addrs()?;
            let peer = addresses.next().ok_or(std::io::ErrorKind::NotFound)?;
            let socket = match peer.is_ipv4() {
                true => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
                false => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
            };
            // This only looks the route up, and sends nothing.
            socket.connect(peer).and_then(|()| socket.local_addr())
        };
        match route().map(|own| own.ip()) {
            Ok(own) if !own.is_loopback() => Ok(own.to_string()),
            Ok(_) => Err(LaunchError::NoAddress(format!("its API server is at {server}"))),
            Err(error) => Err(LaunchError::NoAddress(format!("no route to {server}: {error}"))),
        }
    }

    fn removal(&self) -> String {
        let delete = "kubectl delete --ignore-not-found --cascade=foreground --timeout=30s";
        format!("{delete} {}", tool::quote(self.objects().iter().chain(&self.kubectl.0)))
    }

    fn start(
        &mut self,
        invitation: &Invitation,
        _: &dyn Fn() -> bool,
    ) -> Result<String, LaunchError> {
        // The Secret comes first, since a pod that misses it is only tried again after a while.
        self.kubectl.create(&manifests::secret(&self.name, invitation))?;
        if manifests::needs_service(&self.template) {
            self.kubectl.create(&manifests::service(&self.name))?;
        }
        let pod = pod::worker(self.template.clone(), &self.name, &self.python, invitation);
        let job = manifests::job(&self.name, pod, self.workers(), &self.demand);
        let job = self.kubectl.create(&job)?;
        self.uid = job["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
        let patch = format!("--patch={}", manifests::owned_by_job(&self.name, &self.uid));
        for object in &self.objects()[1..] {
            self.kubectl.call(&["patch", object, "--type=merge", &patch], "")?;
        }
        let namespace = job["metadata"]["namespace"].as_str().unwrap_or_default();
        Ok(format!("job/{} in the namespace {namespace}", self.name))
    }

    fn tend(&mut self) -> Result<Survey, LaunchError> {
        let ours = format!("--selector={}={}", manifests::LABEL, self.name);
        let found = self.kubectl.json(&["get", "jobs,pods", &ours], "")?;
        let (mut survey, job) = (status::survey(&self.name, &found), format!("job/{}", self.name));
        if survey.workers.iter().all(|(_, state)| state.has_ended()) && !survey.is_over {
            survey.workers.extend(self.why_no_pods().map(|why| (job, State::Pending(why))));
        }
        Ok(survey)
    }

    fn log(&self, worker: &str) -> Option<String> {
        let pod = worker.strip_prefix("pod/")?;
        self.kubectl.call(&["logs", "--all-containers", "--tail=50", pod], "").ok()
    }
}
